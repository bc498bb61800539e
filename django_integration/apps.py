from django.apps import AppConfig
from django.utils.translation import gettext_lazy as _


class ResultQLConfig(AppConfig):
    name = "resultql.django_integration"
    label = "resultql"
    verbose_name = _("Celery Results")
