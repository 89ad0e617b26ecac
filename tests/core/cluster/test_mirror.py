"""A mirror ends up equal to the cluster, in whatever order it hears of things."""

from hypothesis import given
from hypothesis import strategies as st

from kubefit_core.cluster import api
from kubefit_core.cluster.mirror import Mirror


def item(name, version, **fields):
    return {
        "metadata": {"namespace": "team", "name": name, "resourceVersion": str(version)}
    } | fields


def page(version, *items, more=""):
    return {"metadata": {"resourceVersion": str(version), "continue": more}, "items": items}


def versions(items):
    return {each["metadata"]["name"]: each["metadata"]["resourceVersion"] for each in items}


@given(st.lists(st.tuples(st.sampled_from("abc"), st.booleans())), st.randoms())
def test_the_newest_version_wins(changes, random):
    mirror, truth, news = Mirror(api.PODS, groups=lambda _: ["all"]), {}, []
    for version, (name, gone) in enumerate(changes, 1):
        news.append((item(name, version), gone))
        truth[name] = None if gone else item(name, version)
    for each, gone in random.sample(news * 2, 2 * len(news)):
        mirror.put(each, gone=gone)
    assert (
        versions(mirror) == versions(mirror.group("all")) == versions(filter(None, truth.values()))
    )


def test_a_list_finds_what_a_watch_missed_and_keeps_what_it_heard_meanwhile():
    mirror, told = Mirror(api.PODS), []
    for name in ("missed", "kept", "deleted"):
        mirror.put(item(name, 1))
    mirror.listeners.append(lambda each: told.append(each["metadata"]["name"]))

    mirror.put(item("new", 5))
    mirror.put(item("deleted", 6), gone=True)
    mirror.put_page("", page(4, item("kept", 1), item("deleted", 2)))
    assert versions(mirror) == {"kept": "1", "new": "5"}
    assert told == ["new", "deleted", "missed"]


def test_a_list_counts_when_it_is_whole_and_only_for_its_own_namespace():
    mirror = Mirror(api.PODS, ["team", "other"])
    mirror.put_page("team", page(2, item("a", 1), item("b", 2), more="never asked for"))
    mirror.put_page("other", page(3))
    mirror.put_page("team", page(5, item("b", 2), more="yes"))
    assert (versions(mirror), mirror.listed.is_set()) == ({"a": "1", "b": "2"}, False)
    mirror.put_page("team", page(5, item("c", 4)))
    assert (versions(mirror), mirror.listed.is_set()) == ({"b": "2", "c": "4"}, True)


def test_news_that_is_older_than_a_list_brings_nothing_back():
    mirror = Mirror(api.PODS)
    mirror.put_page("", page(5))
    mirror.put(item("late", 3))
    assert not versions(mirror)


def test_a_change_is_told_once_unless_the_object_leaves_a_group():
    mirror, told = Mirror(api.PODS, groups=lambda pod: [pod["spec"]]), []
    mirror.listeners.append(lambda pod: told.append(pod["metadata"]["resourceVersion"]))
    for version, group in enumerate("aab", 1):
        mirror.put({"metadata": {"name": "pod", "resourceVersion": version}, "spec": group})
    assert told == [1, 2, 2, 3]


def test_a_change_that_is_trimmed_away_is_no_news():
    mirror, told = Mirror(api.NODES, trim=lambda node: {"spec": node["spec"]}), []
    mirror.listeners.append(told.append)
    for version, spec in enumerate("aa", 1):
        mirror.put(item("node", version, spec=spec, status=version))
    assert told == [{"spec": "a"}]
