"""A program as a tool of another."""

import inspect
from typing import Any, Unpack

from foomtime.runtime.entry import start_checked
from foomtime.runtime.program import Program, blueprint_of
from foomtime.schema import Schema, describe_function, make_schema, object_schema
from foomtime.tools import Tool, ToolOptions


def program_tool(
    program: Any, name: str | None = None, **options: Unpack[ToolOptions]
) -> Tool[..., Any]:
    """A tool with `main`'s parameter, whose body is a nested run."""
    cls: type[Program[Any]] = program if isinstance(program, type) else type(program)
    blueprint = blueprint_of(cls)

    async def run(arguments: dict[str, Any]) -> Any:
        return await start_checked(program, arguments, {})

    main, parameter, given = blueprint.main, blueprint.parameter, blueprint.input_schema
    if cls.input_schema is None or given is None or parameter is None:
        spec = describe_function(main, method=True)
        schema, about = spec.schema, spec.description
    else:
        schema, about = _under_name(parameter.name, given), main.__doc__ or ""
    own = cls.__doc__ or ""
    written = own and not own.startswith(f"{cls.__name__}(")  # a dataclass makes up its own
    description = inspect.cleandoc(own if written else about)
    options = {"description": description, "on_resume": "rerun", **options}
    return Tool(name or cls.__name__, run, options, schema=schema)


def _under_name(name: str, inner: Schema[Any]) -> Schema[dict[str, Any]]:
    envelope = Schema.from_json_schema(object_schema({name: {}}))
    return make_schema(
        lambda sent: {name: inner.validate(envelope.validate(sent)[name])},
        object_schema({name: inner.json_schema}),
    )
