"""A copy of one kind of object, so that looking at it costs the API server nothing.

Watches, lists and the answers to our own writes all feed it, in no certain order, so the newest
version of an object wins. A watch that starts over does not tell what was deleted in between;
`refresh` finds that out.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from kubefit_core.cluster import api
from kubefit_core.cluster.containment import contained
from kubefit_core.cluster.names import Object

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"

Key = tuple[str, str]
"""An object's namespace, empty if it has none, and its name."""


def key_of(item: Object) -> Key:
    return item["metadata"].get("namespace", ""), item["metadata"]["name"]


def _version(item: Object) -> int:
    return int(item["metadata"]["resourceVersion"])


def without_bookkeeping(item: Object) -> Object:
    """Less the two fields that each repeat the whole object."""
    metadata = dict(item["metadata"])
    metadata.pop("managedFields", None)
    annotations = metadata["annotations"] = dict(metadata.get("annotations", {}))
    annotations.pop(LAST_APPLIED, None)
    return item | {"metadata": metadata}


class Mirror:
    """Keeps what `trim` leaves of each object. Readers must not change it.

    `groups` names the groups that a trimmed object can be found in. Each of `listeners` is called
    with an object that has changed: as it is, and first as it was if it is gone or has moved to
    other groups. An object that `trim` or `groups` fails on counts as absent.
    """

    def __init__(
        self,
        kind: api.Kind,
        namespaces: Sequence[str] = (),
        *,
        labels: str = "",
        trim: Callable[[Object], Object] = without_bookkeeping,
        groups: Callable[[Object], Iterable[Hashable]] = lambda _: (),
    ) -> None:
        self.kind, self.namespaces, self.labels = kind, namespaces, labels
        self.listeners: list[Callable[[Object], None]] = []
        self._trim, self._groups_of = trim, groups
        self._items: dict[Key, Object] = {}
        self._versions: dict[Key, int] = {}  # of the lately deleted too
        self._groups: defaultdict[Hashable, dict[Key, Object]] = defaultdict(dict)
        self._heard: set[Key] = set()  # since the last refresh began

    def __iter__(self) -> Iterator[Object]:
        return iter(self._items.values())

    def __len__(self) -> int:
        return len(self._items)

    def get(self, key: Key) -> Object | None:
        return self._items.get(key)

    def group(self, name: Hashable) -> list[Object]:
        return list(self._groups.get(name, {}).values())

    def put(self, item: Object, *, gone: bool = False) -> None:
        """An object is gone, too, once it has lost the labels to be seen by."""
        key, version = key_of(item), _version(item)
        if version + gone > self._versions.get(key, 0):
            self._heard.add(key)
            self._versions[key] = version
            self._set(key, None if gone else item)

    def forget(self, key: Key) -> None:
        """For an object that we have deleted, until the watch says so."""
        self._heard.add(key)
        self._set(key, None)

    async def refresh(self, cluster: api.Api) -> None:
        """What is heard while the list is read is at least as new, or will be followed up."""
        self._heard, listed = set(), set()
        for namespace in self.namespaces or [""]:
            async for item in cluster.each(self.kind, namespace, self.labels):
                listed.add(key := key_of(item))
                is_known = key in self._items and self._versions[key] == _version(item)
                if key not in self._heard and not is_known:
                    self._versions[key] = _version(item)
                    self._set(key, item)
        for key in self._versions.keys() - listed - self._heard:
            del self._versions[key]
            self._set(key, None)

    def _set(self, key: Key, item: Object | None) -> None:
        before = self._items.pop(key, None)
        was_in = list(self._groups_of(before)) if before else None
        after, is_in = self._read(key, item) if item else (None, None)
        for name in was_in or ():
            del self._groups[name][key]
            if not self._groups[name]:
                del self._groups[name]
        if after:
            self._items[key] = after
            for name in is_in or ():
                self._groups[name][key] = after
        news = (after,) if was_in == is_in else (before, after)
        for changed in filter(None, news) if after != before else ():
            for listener in self.listeners:
                with contained(f"act on a change among the {self.kind.plural} to", *key):
                    listener(changed)

    def _read(self, key: Key, item: Object) -> tuple[Object | None, list[Hashable] | None]:
        """What is kept of the object, and its groups."""
        with contained(f"read, among the {self.kind.plural},", *key):
            kept = self._trim(item)
            return kept, list(self._groups_of(kept)) if kept else None
        return None, None
