from django.contrib import admin
from django.urls import path
from django.views.generic import RedirectView

admin.site.site_header = admin.site.site_title = "ResultQL demo"

urlpatterns = [
    path("", RedirectView.as_view(pattern_name="admin:resultql_taskresult_changelist")),
    path("admin/", admin.site.urls),
]
