"""Settings that are read once, at import, each in a project of its own."""

from tests.projects import run


def test_custom_tags_with_no_database_and_no_other_app(options):
    script = """
        print(sorted({"lark", "numpy"} & set(sys.modules)))
        TaskResult.objects.update_or_create(task_id="a", defaults={"tenant": "acme"})
        TaskResult.objects.bulk_create([TaskResult(task_id="b")])
        print([row.tenant for row in TaskResult.objects.order_by("tenant").iterator()])
        print(TaskResult.objects.filter(tenant="acme").delete()[0])
    """
    assert run({**options, "TAGS": ["tenant"]}, script) == ["[]", "['acme', None]", "1"]


def test_a_bad_setting_lets_the_models_load_and_fails_their_use(options):
    script = """
        try:
            TaskResult.objects.count()
        except django.core.exceptions.ImproperlyConfigured as error:
            print(error)
    """
    (message,) = run({**options, "TAGS": "tenant"}, script)
    assert "TAGS must be a list" in message


def test_a_foreign_key_from_a_sql_model(options):
    script = """
        from django.db import NotSupportedError, connection, models

        def model(name, rule):
            key = models.ForeignKey(TaskResult, rule, db_constraint=False)
            meta = type("Meta", (), {"app_label": "resultql"})
            return type(name, (models.Model,), {"task": key, "Meta": meta, "__module__": ""})

        def refusal(action):
            try:
                action()
            except NotSupportedError as error:
                return error

        Job = model("Job", models.DO_NOTHING)
        with connection.schema_editor() as editor:
            editor.create_model(Job)
        result = TaskResult.objects.create(task_id="a", status="FAILURE")
        Job.objects.create(task=result)
        print(Job.objects.get().task, Job.objects.prefetch_related("task")[0].task)
        print(Job.objects.filter(task__in=TaskResult.objects.filter(status="FAILURE")).count())
        print(result.job_set.count(), result.delete()[0])
        print(refusal(lambda: TaskResult.objects.filter(job__id=1)))
        print(refusal(lambda: TaskResult.objects.exclude(job__task="a")))
        model("Strict", models.CASCADE)
        print(refusal(TaskResult.objects.all().delete))
    """
    databases = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
    *lines, join, negated_join, cascade = run(options, script, DATABASES=databases)
    assert lines == ["<Task: a (FAILURE)> <Task: a (FAILURE)>", "1", "1 1"]
    assert "a join to Job" in join
    assert "a join to Job" in negated_join
    assert "on_delete rule of resultql.Strict.task" in cascade


def test_a_projects_tests_cannot_delete_real_results(options):
    script = """
        from celery import Celery
        from django.test.runner import DiscoverRunner

        backend, runner = Celery(backend="resultql", fixups=[]).backend, DiscoverRunner()
        backend.mark_as_done("real", 1)
        print(*TaskResult.objects.all())
        runner.setup_test_environment()
        backend.mark_as_done("made up", 1)
        print(*TaskResult.objects.all(), TaskResult.objects.all().delete()[0])
        runner.teardown_test_environment()
        print(*TaskResult.objects.all())
    """
    real = "<Task: real (SUCCESS)>"
    assert run(options, script) == [real, "<Task: made up (SUCCESS)> 1", real]
