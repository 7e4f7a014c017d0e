import json
import os

import django

TASKS_PACKAGE = "django.tasks" if django.VERSION >= (6,) else "django_tasks"

INSTALLED_APPS = ["dispatcher.django", "shop", *({TASKS_PACKAGE} - {"django.tasks"})]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "real.db"}}
TASKS = {
    "default": {"BACKEND": "dispatcher.django.Backend", "QUEUES": ["default", "mail"]},
    "immediate": {"BACKEND": f"{TASKS_PACKAGE}.backends.immediate.ImmediateBackend"},
}
ALLOWED_HOSTS = ["testserver"]
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
ROOT_URLCONF = "urls"
SECRET_KEY = "for-tests"

globals().update(json.loads(os.environ["MORE_SETTINGS"]))
DATABASES["default"]["ATOMIC_REQUESTS"] = True
