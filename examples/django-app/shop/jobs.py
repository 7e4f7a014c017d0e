from consumers import handler
from shop.models import Order, Receipt


@handler(retries=3)
def write_receipt(order_id: int) -> None:
    order = Order.objects.get(pk=order_id)
    # A job may run twice after a crash, so it must do no harm the second time.
    Receipt.objects.get_or_create(order=order, defaults={"text": f"Paid {order.total}"})
