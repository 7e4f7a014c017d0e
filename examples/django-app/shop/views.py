from django import forms
from django.db import transaction
from django.http import JsonResponse
from django.views.decorators.http import require_POST

from shop.jobs import write_receipt
from shop.models import Order

CARD_LIMIT = 1000
OrderForm = forms.modelform_factory(Order, fields=["total"])


class Declined(Exception):
    pass


def charge(order):
    if order.total > CARD_LIMIT:
        raise Declined


@require_POST
def place_order(request):
    if not (form := OrderForm(request.POST)).is_valid():
        return JsonResponse(form.errors, status=400)
    try:
        with transaction.atomic():
            order = form.save()
            run = write_receipt.enqueue(order.pk)
            charge(order)
    except Declined:
        return JsonResponse({"error": "the card was declined"}, status=402)
    return JsonResponse({"order": order.pk, "run": run.id}, status=201)
