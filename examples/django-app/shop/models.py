from django.db import models


class Order(models.Model):
    total = models.DecimalField(max_digits=10, decimal_places=2)


class Receipt(models.Model):
    order = models.OneToOneField(Order, on_delete=models.CASCADE)
    text = models.TextField()
