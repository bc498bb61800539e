"""Libraries that were written for SQL models."""

import django_filters
import pytest
from django.core.paginator import Paginator
from django_filters.rest_framework import DjangoFilterBackend
from rest_framework import filters, generics, pagination, serializers
from rest_framework.test import APIRequestFactory

from resultql.django_integration.models import TaskResult


class Results(django_filters.FilterSet):
    status = django_filters.AllValuesMultipleFilter()
    done = django_filters.DateFromToRangeFilter(field_name="date_done")

    class Meta:
        model = TaskResult
        fields = {"worker": ["exact", "in"], "duration": ["gte"], "date_done": ["year"]}


class Result(serializers.ModelSerializer):
    class Meta:
        model = TaskResult
        fields = ["id", "task_id", "status", "duration", "content_type", "content_encoding"]


class Cursors(pagination.CursorPagination):
    page_size, ordering = 2, "-date_done"


class List(generics.ListCreateAPIView):
    queryset, serializer_class = TaskResult.objects.all(), Result
    authentication_classes = permission_classes = ()
    filter_backends = [DjangoFilterBackend, filters.SearchFilter, filters.OrderingFilter]
    filterset_class, search_fields, pagination_class = Results, ["task_name", "=task_id"], Cursors
    ordering_fields = ["date_created", "retries"]


def test_paginator(tasks):
    pages = Paginator(tasks.all(), 4)
    assert [[row.pk for row in page] for page in pages] == [["6c", "5d", "4b", "3e"], ["2a", "1f"]]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("", "6c 5d 4b 3e 2a 1f"),
        ("ordering=date_created", "2a 4b 6c 5d 3e 1f"),
        ("search=MAIL&ordering=retries", "1f 3e 5d"),
        ("search=2A", "2a"),
        ("status=FAILURE&worker__in=w0,w1", "4b 1f"),
        ("duration__gte=00:00:04&date_done__year=2026", "6c 5d"),
        ("done_after=2026-03-02&done_before=2026-03-02&worker=w0", "5d 3e 1f"),
    ],
)
def test_rest_framework_with_django_filter(tasks, query, expected):
    url, seen = f"/?{query}", []
    while url:
        page = List.as_view()(APIRequestFactory().get(url)).data
        url, seen = page["next"], seen + [row["id"] for row in page["results"]]
    assert seen == expected.split()


def test_rest_framework_validates_and_creates(tasks):
    def post(task_id):
        data = {"task_id": task_id, "content_type": "text/plain", "content_encoding": "utf-8"}
        return List.as_view()(APIRequestFactory().post("/", data))

    assert post("new").status_code == 201
    assert post("new").data["task_id"][0].code == "unique"
