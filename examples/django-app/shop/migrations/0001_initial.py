from django.db import migrations, models

ID = {"auto_created": True, "primary_key": True, "serialize": False, "verbose_name": "ID"}


class Migration(migrations.Migration):
    initial = True

    operations = (
        migrations.CreateModel(
            "Order",
            [
                ("id", models.BigAutoField(**ID)),
                ("total", models.DecimalField(decimal_places=2, max_digits=10)),
            ],
        ),
        migrations.CreateModel(
            "Receipt",
            [
                ("id", models.BigAutoField(**ID)),
                ("text", models.TextField()),
                ("order", models.OneToOneField("shop.order", on_delete=models.CASCADE)),
            ],
        ),
    )
