"""The status views, at django-celery-results' paths and under its names."""

from django.conf import settings
from django.urls import path

from . import views

# Each view with its path, and its older path that starts with the id.
ROUTES = [
    (views.is_task_successful, "task/done/<task_id>/", "<task_id>/done/"),
    (views.task_status, "task/status/<task_id>/", "<task_id>/status/"),
    (views.is_group_successful, "group/done/<group_id>/", "<group_id>/group/done/"),
    (views.group_status, "group/status/<group_id>/", "<group_id>/group/status/"),
]

urlpatterns = [path(route, view, name=f"celery-{view.__name__}") for view, route, _ in ROUTES]
if getattr(settings, "DJANGO_CELERY_RESULTS_ID_FIRST_URLS", True):
    urlpatterns += [path(route, view, name=f"celery-{view.__name__}") for view, _, route in ROUTES]
