"""The queries that a user of django-celery-results might write, as a weighted grammar.

Each rule maps its alternatives to their weights. An alternative is Python code, in which `<rule>`
stands for another rule and `$name` for a value that `parameters` draws at each repetition.

Every query has one right answer of a readable size. No two rows have the same `date_done`, so
orders end with it, and groups are ordered by their key last. Rows are sliced unless the filter is
narrow, and keys have a few thousand values at most. Only the fields that both models have are used,
and `id` only where its value does not matter. `AnyValue` is left out: it has no one right answer.
"""

type Rule = dict[str, float]

SEARCHED = ("task_name", "task_id", "status", "task_args", "task_kwargs")
# The search of the admin. It is written as a call so that all five fields get the same word.
SEARCH = f"any_contains({SEARCHED}, $word)"

CONDITIONS: dict[str, Rule] = {
    "tag": {
        "status=$status": 30,
        "status__in=$statuses": 8,
        "task_name=$name": 22,
        "task_name__in=$names": 5,
        "task_name__startswith=$area": 4,
        "task_name__icontains=$verb": 3,
        "task_name__endswith=$subject": 1,
        "task_name__iexact=$name": 0.5,
        "task_name__regex=$name_regex": 1,
        "worker=$worker": 6,
        "worker__in=$workers": 1.5,
        "worker__isnull=True": 0.5,
        "periodic_task_name=$schedule": 3,
        "periodic_task_name__isnull=False": 2,
    },
    "date": {
        "date_done__gte=now - $age": 30,
        "date_created__gte=now - $age": 14,
        "date_started__gte=now - $age": 2,
        "date_done__lt=now - $age": 5,
        "date_created__lt=now - $minutes": 3,
        "date_done__range=$period": 8,
        "date_created__range=$period": 4,
        "date_done__date=$date": 8,
        "date_created__date=$date": 4,
        "date_done__date__gte=$date": 2,
        "date_done__year=$year, date_done__month=$month": 2,
        "date_done__month=$month, date_done__day=$day": 1,
        "date_done__week=$iso_week": 0.5,
        "date_done__week_day=$week_day": 1,
        "date_created__hour=$hour": 1,
        "date_done__time__gte=time($hour)": 0.5,
        "date_started__isnull=True": 1,
    },
    "text": {
        "task_args__contains=$item": 8,
        "task_args__icontains=$digits": 3,
        "task_args=$args": 3,
        "task_args__regex=$item_regex": 1,
        "task_kwargs__contains=$region": 5,
        "task_kwargs__icontains=$item": 2,
        "result__contains=$item": 4,
        "result__icontains=$error_word": 4,
        "result__contains=$exception": 2,
        "result__isnull=True": 1,
        "traceback__icontains=$error_word": 4,
        "traceback__contains=$exception": 4,
        "traceback__iregex=$error_regex": 1,
        "traceback__isnull=False": 2,
        "meta__contains=$id": 1,
        "task_id__startswith=$id_prefix": 2,
        "task_id__icontains=$id_prefix": 1,
    },
    "comparison": {
        "date_done__gt=F('date_started') + $seconds": 4,
        "date_done__gte=F('date_created') + $seconds": 2,
        "date_started__gt=F('date_created') + $seconds / 10": 2,
        "date_done__date__gt=TruncDate('date_created')": 0.5,
    },
    "subquery": {
        "task_name__in=<recent_failures>.values('task_name')": 3,
        "worker__in=<recent_failures>.filter(task_name=$name).values('worker')": 1,
        "task_args__in=<recent_failures>.values('task_args')": 1,
        "pk__in=TaskResult.objects.filter(<tag>).values('pk')[:100]": 1,
        "date_done__gt=Subquery(TaskResult.objects.filter(<tag>).values('date_done')[:1])": 2,
    },
    "recent_failures": {
        "TaskResult.objects.filter(status='FAILURE', date_done__gte=now - $age)": 1
    },
    "test": {"<tag>": 6, "<date>": 2, "<text>": 2, "<comparison>": 0.5},
    "tree": {
        "Q(<tag>) | Q(<tag>)": 4,
        "Q(<text>) | Q(<text>)": 2,
        "Q(<tag>) & (Q(<test>) | Q(<test>))": 2,
        "Q(<tag>, <date>) | Q(<tag>, <date>)": 1,
        "Q(<test>) & ~Q(<tag>)": 2,
        "~(Q(<tag>) | Q(<test>))": 0.5,
        "Q(<tag>) ^ Q(<tag>)": 0.1,
        SEARCH: 3,
    },
    "refinement": {
        ".filter(<text>)": 10,
        ".filter(<tree>)": 6,
        ".exclude(<tag>)": 5,
        ".exclude(<text>)": 1,
        ".filter(<comparison>)": 2,
        ".filter(<subquery>)": 2,
        ".exclude(<subquery>)": 0.5,
        ".alias(took=<duration>).filter(took__gt=$seconds)": 2,
        ".alias(size=Length('result')).filter(size__gt=$length)": 0.5,
    },
    "rows": {
        "TaskResult.objects.all()": 8,
        "TaskResult.objects.filter(<tag>)": 18,
        "TaskResult.objects.filter(<date>)": 12,
        "TaskResult.objects.filter(<tag>, <date>)": 20,
        "TaskResult.objects.filter(status=$status, task_name=$name)": 7,
        "TaskResult.objects.filter(status=$status, task_name=$name, <date>)": 5,
        "TaskResult.objects.filter(worker=$worker, status__in=$statuses)": 1,
        "TaskResult.objects<refinement>": 10,
        "TaskResult.objects.filter(<tag>)<refinement>": 10,
        "TaskResult.objects.filter(<date>)<refinement>": 5,
        "TaskResult.objects.filter(<tag>, <date>)<refinement>": 4,
    },
    "few_rows": {
        "TaskResult.objects.filter(task_id__in=$ids)": 4,
        "TaskResult.objects.filter(task_id__in=$ids, status=$status)": 1,
        "TaskResult.objects.filter(date_done__gte=now - $minutes)": 2,
        "TaskResult.objects.filter(<tag>, date_created__range=$short_period)": 2,
        "TaskResult.objects.filter(status='FAILURE', date_done__date=$date)": 2,
        "TaskResult.objects.filter(task_name=$name, task_args__contains=$args)": 2,
    },
}

EXPRESSIONS: dict[str, Rule] = {
    "duration": {
        "F('date_done') - F('date_started')": 6,
        "F('date_done') - F('date_created')": 3,
        "F('date_started') - F('date_created')": 2,
        "F('date_done') - Coalesce('date_started', 'date_created')": 1,
    },
    "seconds": {"Extract(<duration>, 'epoch', output_field=FloatField())": 1},
    "number": {
        "<seconds>": 6,
        "<seconds> * 1000": 1,
        "Length('result')": 2,
        "Length('task_args') + Length('task_kwargs')": 1,
        "Case(When(<tag>, then=1), default=0)": 2,
        "Cast(Length('traceback'), FloatField()) / 1024": 0.5,
        "Sqrt(Abs(<seconds>))": 0.3,
        "Ln(<seconds> + 1)": 0.3,
    },
    "zone": {
        "": 5,
        ", tzinfo=ZoneInfo('Europe/Berlin')": 1,
        ", tzinfo=ZoneInfo('America/New_York')": 1,
    },
    "moment": {"'date_done'": 3, "'date_created'": 1},
    "time_bucket": {
        "TruncDate(<moment><zone>)": 5,
        "TruncDay(<moment><zone>)": 3,
        "TruncHour(<moment><zone>)": 4,
        "TruncWeek(<moment><zone>)": 1,
        "TruncMonth(<moment><zone>)": 1,
        "ExtractHour(<moment><zone>)": 2,
        "ExtractWeekDay(<moment><zone>)": 1,
    },
    "category": {
        "Coalesce('periodic_task_name', 'task_name')": 2,
        "Left('task_name', StrIndex('task_name', Value('.')))": 2,
        "Replace('worker', Value('celery@'), Value(''))": 1,
        "Lower('status')": 1,
        "Concat('task_name', Value(':'), 'status')": 1,
        "Case(When(<test>, then=Value('yes')), default=Value('no'))": 2,
        "Cast('date_done', DateField())": 1,
        "Floor(<seconds> / 10)": 1,
    },
    "value": {
        "<duration>": 6,
        "<number>": 2,
        "<category>": 2,
        "<time_bucket>": 1,
        "Substr('result', 1, $length)": 1,
        "Greatest('date_started', 'date_created')": 0.3,
    },
    "tag_field": {"'task_name'": 8, "'status'": 6, "'worker'": 3, "'periodic_task_name'": 1},
    "aggregate": {
        "Count('id')": 10,
        "Count('id', filter=Q(<test>))": 5,
        "Count(<tag_field>, distinct=True)": 2,
        "Count('task_args', distinct=True)": 0.5,
        "Count('traceback')": 0.5,
        "Max(<moment>)": 4,
        "Max(<moment>, filter=Q(status=$status))": 1,
        "Min(<moment>)": 2,
        "Avg(<duration>)": 5,
        "Avg(<duration>, filter=Q(status='SUCCESS'))": 1,
        "Max(<duration>)": 2,
        "Sum(<duration>, default=timedelta(0))": 1,
        "Sum(<number>)": 1.5,
        "Avg(<number>)": 1.5,
        "StdDev(<seconds>)": 1,
        "Avg(Length('task_name'), distinct=True)": 0.2,
        "Variance(<number>, sample=True)": 0.3,
        "100.0 * Count('id', filter=Q(status='FAILURE')) / NullIf(Count('id'), 0)": 1,
    },
    "aggregates": {
        "n=Count('id')": 5,
        "value=<aggregate>": 4,
        "n=Count('id'), value=<aggregate>": 4,
        "n=Count('id'), value=<aggregate>, other=<aggregate>": 2,
    },
}

SHAPES: dict[str, Rule] = {
    "order": {
        "": 10,
        ".order_by('-date_done')": 5,
        ".order_by('date_done')": 2,
        ".order_by('-date_created')": 5,
        ".order_by('date_created')": 1,
        ".order_by(<tag_field>, '-date_done')": 2,
        ".order_by(F('date_started').desc(nulls_last=True), '-date_done')": 1,
        ".order_by('task_id')": 0.5,
        ".reverse()": 0.5,
    },
    "columns": {
        "": 10,
        ".values('task_id', 'task_name', 'status', 'date_done')": 4,
        ".values_list('task_id', flat=True)": 3,
        ".values_list('task_id', 'result')": 1,
        ".only('task_id', 'status', 'date_done')": 1,
        ".defer('result', 'traceback', 'meta')": 1,
        ".annotate(value=<value>).values('task_id', 'value')": 2,
    },
    "page": {"[:10]": 3, "[:20]": 3, "[:50]": 3, "[:100]": 3, "[100:200]": 1, "[:1000]": 1},
    "deep_page": {"[2000:2050]": 2, "[10000:10100]": 2, "[100000:100100]": 1},
    "listing": {
        "<rows><order><columns><page>": 12,
        "Paginator(<rows><order>, 50).get_page($few)": 4,
        "<rows><order><columns><deep_page>": 1.5,
        "<few_rows><order><columns>": 4,
        "TaskResult.objects.in_bulk($ids, field_name='task_id')": 0.5,
        "<rows>.annotate(value=<duration>).order_by(<largest>, '-date_done')<page>": 2,
        "<rows>.alias(value=<value>).order_by(<largest>, '-date_done')<page>": 0.5,
    },
    "largest": {"F('value').desc(nulls_last=True)": 1},
    "one_row": {
        "TaskResult.objects.get(task_id=$id)": 3,
        "TaskResult.objects.filter(task_id=$id)<columns>.first()": 1,
        "<rows><order>.first()": 4,
        "<rows>.last()": 1,
        "<rows>.latest(<moment>)": 2,
        "<rows>.earliest(<moment>)": 0.5,
    },
    "distinct": {
        "<rows>.order_by().values_list(<tag_field>, flat=True).distinct()": 5,
        "<rows>.order_by('task_name').values_list('task_name', flat=True).distinct()": 2,
        "<rows>.order_by().values('task_name', 'worker').distinct()": 1,
        "<rows>.order_by().values('task_args').distinct().count()": 1,
        "<rows>.order_by('task_name', '-date_done').distinct('task_name')": 2,
        "<rows>.order_by('worker', '-date_done').distinct('worker')<columns>": 1,
        "<rows>.dates(<moment>, 'day')": 1.5,
        "<rows>.datetimes(<moment>, 'hour', order='DESC'<zone>)": 0.5,
    },
    "keyed": {
        "<rows>.values(key=F(<tag_field>))": 3,
        "<rows>.values(key=<time_bucket>)": 2,
        "<rows>.values(key=<category>)": 0.7,
    },
    "grouping": {
        "<rows>.values(<tag_field>).annotate(<aggregates>).order_by()": 6,
        "<rows>.values('task_name', 'status').annotate(<aggregates>).order_by()": 2,
        "<rows>.values('status', key=<time_bucket>).annotate(n=Count('id'))"
        ".order_by('key', 'status')": 2,
        "<keyed>.annotate(<aggregates>).order_by('key')": 6,
        "<keyed>.annotate(n=Count('id')).order_by('-n', 'key')[:10]": 3,
        "<keyed>.annotate(value=Avg(<duration>)).order_by(<largest>, 'key')[:10]": 1,
        "<keyed>.annotate(n=Count('id'), value=<aggregate>).filter(n__gt=$few).order_by('key')": 2,
        "<keyed>.annotate(n=Count('id')).aggregate(Max('n'), Avg('n'))": 0.5,
        "<rows>.values('task_name', 'task_args').annotate(n=Count('id')).filter(n__gt=1)"
        ".order_by('-n', 'task_name', 'task_args')[:50]": 0.7,
        "<rows>.values('result').annotate(n=Count('id')).order_by('-n', 'result')[:10]": 0.7,
    },
    "summary": {
        "<rows>.aggregate(<aggregates>)": 5,
        "<rows><order><page>.aggregate(<aggregates>)": 1,
    },
    "names": {"<rows>.order_by().values_list('task_name')": 1},
    "dated_ids": {"<rows>.order_by().values('task_id', 'date_done')": 1},
    "set_operation": {
        "<dated_ids>.union(<dated_ids>).order_by('-date_done')<page>": 2,
        "<few_rows>.order_by().union(<few_rows>.order_by(), all=True).count()": 1,
        "<names>.difference(<names>).order_by('task_name')": 1.5,
        "<names>.intersection(<names>).order_by('task_name')": 1,
    },
    "query": {
        "<listing>": 29,
        "<one_row>": 11,
        "<rows>.count()": 14,
        "<rows>.exists()": 6,
        "<distinct>": 8,
        "<summary>": 9,
        "<grouping>": 21,
        "<set_operation>": 2,
    },
}

RULES = CONDITIONS | EXPRESSIONS | SHAPES

# The time zone that is active while a query runs.
ZONES: Rule = {"UTC": 7, "Europe/Berlin": 1, "America/New_York": 1, "Asia/Kolkata": 1}

# These always run, and are reported apart. Each once took many times as long as it should.
NAMED = {
    "latest": "TaskResult.objects.order_by('task_name', '-date_done').distinct('task_name')",
    "substring": "TaskResult.objects.filter(result__contains=$item).count()",
    "stddev": "TaskResult.objects.filter(date_done__gte=now - $week).values('task_name')"
    ".annotate(spread=StdDev(Extract(F('date_done') - F('date_started'), 'epoch')))"
    ".order_by('task_name')",
    "search": "Paginator(TaskResult.objects.filter(status='FAILURE')"
    f".filter(any_contains({SEARCHED}, $digits)), 100).get_page(1)",
}
