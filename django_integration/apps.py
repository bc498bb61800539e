from django.apps import AppConfig
from django.core import checks
from django.utils.translation import gettext_lazy as _


class ResultQLConfig(AppConfig):
    name = "resultql.django_integration"
    label = "resultql"
    verbose_name = _("Celery Results")

    def ready(self) -> None:
        # Celery does not load a backend to publish a task whose result is ignored.
        from resultql.celery_integration import tracking  # noqa: F401 (connects its receivers)
        from resultql.celery_integration.compat import hide_urls_in_reports

        from . import search_checks  # noqa: F401 (registers itself)
        from .checks import check_deployment, check_settings

        hide_urls_in_reports()
        checks.register(check_settings, "resultql")
        checks.register(check_deployment, "resultql", deploy=True)
