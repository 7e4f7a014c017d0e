from django.db import models


class Note(models.Model):
    text = models.TextField(unique=True)


def notes():
    return sorted(Note.objects.values_list("text", flat=True))
