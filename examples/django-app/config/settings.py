import os
from pathlib import Path
from urllib.parse import unquote, urlsplit

INSTALLED_APPS = ["dispatcher.django", "shop"]
DISPATCHER = {"BROKER": os.environ.get("BROKER_URL")}
TASKS = {"default": {"BACKEND": "dispatcher.django.Backend"}}

database = {"ENGINE": "django.db.backends.sqlite3", "NAME": Path(__file__).parents[1] / "shop.db"}
if (url := urlsplit(os.environ.get("DATABASE_URL", ""))).scheme:
    database = {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": url.path[1:],
        "USER": url.username,
        "PASSWORD": unquote(url.password or ""),
        "HOST": url.hostname,
        "PORT": url.port,
        "CONN_MAX_AGE": 600,
        "CONN_HEALTH_CHECKS": True,
    }
DATABASES = {"default": database}

ALLOWED_HOSTS = ["localhost", "127.0.0.1"]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
ROOT_URLCONF = "config.urls"
