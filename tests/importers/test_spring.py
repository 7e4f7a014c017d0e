from datetime import UTC, datetime, timedelta

import pytest

from dispatcher.common.errors import InvalidInput
from dispatcher.importers.draft import NotCarried
from dispatcher.importers.quartz.properties import parse_properties
from dispatcher.importers.quartz.quartz import import_quartz
from tests.importers.support import NOW, SAMPLES, applied, document, fires, says

QUARTZ = "org.springframework.scheduling.quartz"
P_NAMESPACE = "http://www.springframework.org/schema/p"
ZONE_BEAN = '<bean id="z" class="java.util.TimeZone"><constructor-arg value="UTC"/></bean>'
LIST_BEAN = '<util:list id="all"><ref bean="t"/></util:list>'


def bean(kind, inner="", id="t", **properties):
    given = "".join(f' p:{k.replace("_", "-")}="{v}"' for k, v in properties.items() if v)
    return f'<bean id="{id}" class="{QUARTZ}.{kind}"{given}>{inner}</bean>'


def cron(inner="", **properties):
    usual = {"jobDetail_ref": "j", "cronExpression": "0 0 9 * * ?"}
    return bean("CronTriggerFactoryBean", inner, **usual | properties)


def scheduler(*names, **properties):
    listed = "".join(f'<ref bean="{name}"/>' for name in names)
    inner = f'<property name="triggers"><list>{listed}</list></property>'
    return bean("SchedulerFactoryBean", inner, id="s", **properties)


def imported(*parts, prologue="", **properties):
    body = "\n".join([bean("JobDetailBean", id="j", jobClass="a.B"), *parts])
    return import_quartz(f"{prologue}<beans>{body}</beans>".encode(), NOW, properties=properties)


def test_the_sample_keeps_its_jobs_and_triggers():
    properties = parse_properties((SAMPLES / "spring.properties").read_text("utf-8"))
    result = import_quartz((SAMPLES / "spring.xml").read_bytes(), NOW, properties=properties)

    assert document(result) == {
        "jobs": {
            "billing/invoices": {
                "description": "Send the café's invoices",
                "handler": "com.example.SendInvoices",
                "data": {"region": "éire", "copies": ["a", "b"]},
            },
            "Stock.count": {
                "handler": "com.example.Stock.count",
                "overlap": "wait",
                "recover": False,
            },
        },
        "triggers": {
            "billing/nightly": {
                "job": "billing/invoices",
                "cron": "0 30 23 * * ?",
                "timezone": "Asia/Tokyo",
                "misfire": "skip",
            },
            "Stock.count": {
                "job": "Stock.count",
                "every": "1m",
                "start": datetime(2040, 1, 1, tzinfo=UTC),
                "misfire": "skip",
            },
        },
    }
    assert says(result, "LEFT OUT: The data's 'stock', which holds a com.example.Stock.")


def test_a_simple_trigger_counts_from_its_delay():
    given = {"jobDetail_ref": "j", "startDelay": 1500, "repeatInterval": 2000, "repeatCount": 1}

    with applied(imported(bean("SimpleTriggerFactoryBean", **given))) as store:
        assert fires(store, "t") == [NOW + timedelta(seconds=n) for n in (1.5, 3.5)]


@pytest.mark.parametrize(
    ("xml", "properties"),
    [
        (cron().replace("FactoryBean", "Bean"), {}),
        (cron(id="b").replace(" id", ' abstract="true" id') + '<bean id="t" parent="b"/>', {}),
        (cron().replace(" p:", " q:").replace(" id", f' xmlns:q="{P_NAMESPACE}" id'), {}),
        (cron(cronExpression=None, cron_expression="0 0 9 * * ?"), {}),
        (cron(jobDetail_ref="k") + '<alias name="j" alias="k"/>', {}),
        (cron(cronExpression="0 0 1 * * ?") + cron(), {}),
        (cron(cronExpression="0 0 ${${x}.hour} * * ?"), {"x": "a", "a.hour": "${b}", "b": "9"}),
        (cron(cronExpression="${absent:${also:0 0 9 * * ?}}"), {}),
        (cron(cronExpression="${a:${absent}}"), {"a": "0 0 9 * * ?"}),
        (cron(cronExpression="#{settings['a.b']}"), {"a.b": "0 0 9 * * ? "}),
        (cron(misfireInstruction_ref="c") + '<constant id="c" static-field="T.SMART_POLICY"/>', {}),
        (cron(timeZone_ref="z") + ZONE_BEAN, {}),
        (cron() + LIST_BEAN + bean("SchedulerFactoryBean", id="s", triggers_ref="all"), {}),
        (
            f'<beans profile="a">{cron()}</beans><beans profile="!a">{cron(priority=1)}</beans>',
            {"spring.profiles.active": "a"},
        ),
        (f'{cron(priority=1)}<beans profile="default">{cron()}</beans>', {}),
    ],
)
def test_each_way_of_writing_a_trigger_gives_the_same_one(xml, properties):
    assert document(imported(xml, **properties))["triggers"] == {
        "t": {"job": "j", "cron": "0 0 9 * * ?", "timezone": "UTC"}
    }


def test_an_old_files_doctype_is_passed_over(tmp_path):
    (tmp_path / "beans.dtd").write_text("This would be an error if it were read.")
    doctype = f'<!DOCTYPE beans PUBLIC "-//SPRING//DTD BEAN//EN" "{tmp_path}/beans.dtd">'

    assert imported(cron(), prologue=doctype) == imported(cron())


@pytest.mark.parametrize(
    ("properties", "handler"),
    [
        ({"targetObject_ref": "elsewhere", "targetMethod": "run"}, "elsewhere.run"),
        ({"targetBeanName": "stock", "targetMethod": "run"}, "a.Stock.run"),
        ({"targetClass": "a.Tools", "targetMethod": "run"}, "a.Tools.run"),
        ({"staticMethod": "a.Tools.run"}, "a.Tools.run"),
    ],
)
def test_a_method_becomes_a_handlers_name(properties, handler):
    job = bean("MethodInvokingJobDetailFactoryBean", id="m", arguments="7", **properties)

    found = document(imported(job, '<bean id="stock" class="a.Stock"/>'))["jobs"]["m"]
    assert (found["handler"], found["data"]) == (handler, {"arguments": ["7"]})


def test_a_scheduler_that_does_not_start_has_paused_triggers():
    result = imported(cron(), scheduler("t", autoStartup="false"))

    assert document(result)["triggers"]["t"]["paused"] is True


def test_a_factorys_trigger_ranks_below_one_with_a_priority():
    found = document(imported(cron(), cron(id="u", priority=1)))["triggers"]

    assert (found["t"]["priority"], found["u"]["priority"]) == (0, 1)


@pytest.mark.parametrize(
    ("xml", "words"),
    [
        (cron() + scheduler("other"), "No scheduler in this file lists it"),
        (scheduler("other", "elsewhere"), "The trigger 'elsewhere' is not in this file"),
        (cron(jobDetail_ref="elsewhere"), "'elsewhere' is not in this file"),
        (cron(jobDetail_ref=None), "It has no jobDetail"),
        (cron(cronExpression="${absent}"), "The placeholder 'absent' has no value"),
        (cron(cronExpression="${loop}"), "refer to themselves"),
        (cron(cronExpression="#{clock.cron()}"), "It has an expression"),
        (cron(cronExpression=None, cronExpression_ref="j"), "computed by a bean"),
        (cron(cronExpression="0 9 * * *"), "cron '0 9"),
        (
            cron(jobDataAsMap_ref="l") + '<util:list id="l"><ref bean="l"/></util:list>',
            "themselves",
        ),
        (bean("SimpleTriggerBean", jobDetail_ref="j"), "its interval is 0"),
        (f'<beans profile="test">{cron()}</beans>', "The beans of the profile 'test'"),
        ('<task:scheduled ref="a" method="b" cron="0 0 9 * * *"/>', "'a.b' is run by Spring's own"),
    ],
)
def test_one_bad_bean_is_left_out_and_the_rest_is_imported(xml, words):
    result = imported(xml, cron(id="other"), loop="a${loop}")

    assert says(result, words)
    assert list(document(result)["triggers"]) == ["other"]


def test_a_file_with_no_jobs_points_to_the_database():
    with pytest.raises(InvalidInput, match="the URL of Quartz's database"):
        import_quartz(f"<beans>{scheduler()}</beans>".encode(), NOW)


def test_a_secret_in_data_stays_off_standard_error_and_is_pointed_out():
    data = (
        '<property name="jobDataAsMap"><props><prop key="password">${p}</prop></props></property>'
    )
    result = imported(cron(data), p="hunter2")

    assert says(result, "seems to hold a secret")
    assert "hunter2" not in str(result.messages)


def test_a_windows_path_in_properties_is_refused_with_the_fix():
    with pytest.raises(NotCarried, match="Write a backslash as two"):
        parse_properties("home=C:\\users")


THRESHOLD = "org.quartz.jobStore.misfireThreshold"


@pytest.mark.parametrize(
    ("settings", "threshold"),
    [
        (
            f'<props><prop key="a">${{unset}}</prop><prop key="{THRESHOLD}">${{ms}}</prop></props>',
            "10m",
        ),
        (f'<map><entry key="{THRESHOLD}" value="600000"/></map>', "10m"),
        (f"<value>a=${{unset}}\n  {THRESHOLD} = ${{ms}}</value>", "10m"),
        ("<props/>", "5s"),
    ],
)
def test_a_schedulers_misfire_threshold_wins_over_the_properties(settings, threshold):
    inner = f'<property name="quartzProperties">{settings}</property>'
    own = bean("SchedulerFactoryBean", inner, id="s", triggers_ref="t")
    result = imported(cron(), own, ms="600000", **{THRESHOLD: "5000"})

    assert document(result)["triggers"]["t"]["misfire_threshold"] == threshold
    assert not says(result, "misfireThreshold")


def with_data(entries):
    return cron(f'<property name="jobDataAsMap"><map>{entries}</map></property>')


@pytest.mark.parametrize(
    ("entry", "value"),
    [
        ('value="5" value-type="java.lang.Integer">', 5),
        ('><value type="long"> -7 </value>', -7),
        ('value-type="java.lang.Boolean"><value>off</value>', False),
        ('><list value-type="java.lang.Double"><value>0.5</value></list>', [0.5]),
        ('><map value-type="int"><entry key="a" value="0x10"/></map>', {"a": 16}),
        ('value="5" value-type="java.lang.String">', "5"),
        ("><null/>", {"$null": True}),
    ],
)
def test_a_value_keeps_its_type(entry, value):
    result = imported(with_data(f'<entry key="k" {entry}</entry>'))

    assert repr(document(result)["triggers"]["t"]["data"]["k"]) == repr(value)


def test_a_value_that_is_not_of_its_type_is_named():
    assert says(imported(with_data('<entry key="k" value="x" value-type="int"/>')), "not the 'int'")


@pytest.mark.parametrize("secret", ["hunter2", "hunter2" * 30, "0 0 hunter2 * * ?", "it's hunter2"])
@pytest.mark.parametrize("name", ["cronExpression", "timeZone", "priority", "startTime"])
def test_a_secret_placeholder_is_in_no_message(name, secret):
    result = imported(cron(**{name: "${db.password}"}), **{"db.password": secret})

    assert says(result, "LEFT OUT")
    assert "hunter2" not in f"{result.text}{result.messages}".lower()


@pytest.mark.parametrize("name", ["db.password", "db.user"])
def test_data_from_a_secret_placeholder_has_a_note(name):
    result = imported(with_data(f'<entry key="k" value="${{{name}}}"/>'), **{name: "x"})

    assert says(result, "seems to hold a secret") == (name == "db.password")
