from django.test import TestCase

from dispatcher.testing import ManualScheduler
from shop.jobs import write_receipt
from shop.models import Order, Receipt
from shop.tasks import takings


class OrderTests(TestCase):
    def setUp(self):
        self.scheduler = self.enterContext(ManualScheduler())

    def test_an_order_gets_a_receipt(self):
        self.client.post("/orders", {"total": "19.99"})
        self.scheduler.run_due()
        self.assertEqual(Receipt.objects.get().text, "Paid 19.99")

    def test_a_declined_card_leaves_no_job(self):
        self.assertEqual(self.client.post("/orders", {"total": "5000"}).status_code, 402)
        self.scheduler.assert_not_enqueued(write_receipt)

    def test_takings_are_added_up(self):
        Order.objects.bulk_create([Order(total=2), Order(total=3)])
        result = takings.enqueue()
        self.scheduler.run_due()
        result.refresh()
        self.assertEqual(result.return_value, "5.00")
