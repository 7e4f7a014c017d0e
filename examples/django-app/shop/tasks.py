from django.db.models import Sum

from dispatcher.django import job_options
from shop.models import Order

try:
    from django.tasks import task
except ImportError:
    from django_tasks import task


@task
@job_options(cron="0 6 * * *", timezone="Europe/Berlin", retries=2)
def takings():
    return f"{Order.objects.aggregate(all=Sum('total', default=0))['all']:.2f}"
