"""A copy of one kind of object, so that looking at it costs the API server nothing.

Watches, lists and the answers to our own writes all feed a mirror, in no certain order. So it
keeps, for each object, the resource version up to which it knows that object, and ignores older
news. A list has a version too, and tells all that there was to know at that version: whatever it
lacks, and has not been heard of since, was deleted.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from kubefit_core.cluster import api
from kubefit_core.cluster.containment import contained
from kubefit_core.cluster.names import Key, Object, key_of

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def _version(item: Object) -> int:
    return int(item["metadata"]["resourceVersion"])


def without_bookkeeping(item: Object) -> Object:
    """Returns the object without the two fields that each repeat the whole of it."""
    metadata = dict(item["metadata"])
    metadata.pop("managedFields", None)
    annotations = metadata["annotations"] = dict(metadata.get("annotations", {}))
    annotations.pop(LAST_APPLIED, None)
    return item | {"metadata": metadata}


class Mirror:
    """A mirror keeps what `trim` leaves of each object. Readers must not change it.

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
        self.scopes = namespaces or [""]
        """Each of these has a list of its own: the namespaces, or "" for the whole cluster."""
        self.listed = asyncio.Event()
        """This is set once every scope has been listed."""
        self.listeners: list[Callable[[Object], None]] = []
        self._trim, self._groups_of = trim, groups
        self._items: dict[Key, Object] = {}
        self._groups: defaultdict[Hashable, dict[Key, Object]] = defaultdict(dict)
        self._versions: dict[Key, int] = {}  # of the lately deleted too
        self._list_versions: dict[str, int] = {}  # of each scope's last whole list

    def __iter__(self) -> Iterator[Object]:
        return iter(self._items.values())

    def __len__(self) -> int:
        return len(self._items)

    def get(self, key: Key) -> Object | None:
        return self._items.get(key)

    def group(self, name: Hashable) -> list[Object]:
        return list(self._groups.get(name, {}).values())

    def put(self, item: Object, *, gone: bool = False) -> None:
        """Takes news of one object. It is gone, too, once it has lost the labels to be seen by."""
        key, version = key_of(item), _version(item)
        known = self._known_version(key)
        if version > known or (gone and version == known):
            self._versions[key] = version
            self._set(key, None if gone else item)

    def put_page(self, scope: str, page: Object) -> None:
        """Takes one page of a list. After the last, it drops the objects that the list lacked."""
        version = _version(page)  # the same for all pages of one list
        for item in page["items"]:
            self.put(item)
            self._versions[key_of(item)] = max(version, self._known_version(key_of(item)))
        if page["metadata"].get("continue"):
            return
        for key, known in list(self._versions.items()):
            if known < version and self._scope_of(key) == scope:
                del self._versions[key]
                self._set(key, None)
        self._list_versions[scope] = version
        if self._list_versions.keys() >= set(self.scopes):
            self.listed.set()

    def forget(self, key: Key) -> None:
        """Drops an object that we have deleted, before the watch says so."""
        self._set(key, None)

    def expire(self, key: Key) -> None:
        """Drops the version of a deleted object, when no older news of it can come any more."""
        if key not in self._items:
            self._versions.pop(key, None)

    def _scope_of(self, key: Key) -> str:
        return key[0] if self.namespaces else ""

    def _known_version(self, key: Key) -> int:
        return self._versions.get(key) or self._list_versions.get(self._scope_of(key), 0)

    def _set(self, key: Key, item: Object | None) -> None:
        before = self._items.pop(key, None)
        old_groups = list(self._groups_of(before)) if before else []
        for name in old_groups:
            del self._groups[name][key]
            if not self._groups[name]:
                del self._groups[name]
        after, new_groups = self._read(key, item) if item else (None, [])
        if after:
            self._items[key] = after
            for name in new_groups:
                self._groups[name][key] = after
        if before and (not after or old_groups != new_groups):
            self._tell(key, before)
        if after and after != before:
            self._tell(key, after)

    def _read(self, key: Key, item: Object) -> tuple[Object | None, list[Hashable]]:
        """Returns what is kept of the object, and its groups."""
        with contained(f"read, among the {self.kind.plural},", *key):
            kept = self._trim(item)
            return kept, list(self._groups_of(kept)) if kept else []
        return None, []

    def _tell(self, key: Key, changed: Object) -> None:
        for listener in self.listeners:
            with contained(f"act on a change among the {self.kind.plural} to", *key):
                listener(changed)
