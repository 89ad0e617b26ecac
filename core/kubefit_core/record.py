"""The base of everything that is stored or exchanged as JSON."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel


class Record(BaseModel):
    """A record is immutable. Its fields are in snake_case in Python, and in camelCase in JSON."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        frozen=True,
        use_attribute_docstrings=True,
    )

    @classmethod
    def parse(cls, data: object) -> Self | None:
        """Reads JSON text or what it decodes to, and returns None if that is not such a record."""
        try:
            if isinstance(data, str):
                return cls.model_validate_json(data)
            return cls.model_validate(data)
        except ValidationError:
            return None

    def changed(self, **fields: object) -> Self:
        """Returns a copy with those fields replaced. They are not validated."""
        return self.model_copy(update=fields)

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)

    def to_json(self) -> str:
        return self.model_dump_json(exclude_none=True)
