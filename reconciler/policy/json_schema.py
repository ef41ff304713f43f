"""Generates the JSON Schema of a v1alpha2 policy from the models. It knows less than `check` does."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core import core_schema

from reconciler.policy.document import KIND
from reconciler.policy.schema import ARGS, V1ALPHA2, Document
from reconciler.settings.scheduler_args import PLUGIN_ARGS


class _Generator(GenerateJsonSchema):
    """pydantic's generator, for models in which null means left out."""

    def model_field_schema(self, schema: core_schema.ModelField) -> JsonSchemaValue:
        made = super().model_field_schema(schema)
        inner = schema["schema"]
        if inner["type"] != "default":
            return made
        choices = made.pop("anyOf", None) or [made]
        return {"anyOf": [*(each for each in choices if each != {"type": "null"}), {"type": "null"}]}

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        """Leave the default out, since it is in our units, such as seconds for a duration."""
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def policy_schema() -> dict[str, Any]:
    models: list[type[BaseModel]] = [Document, *ARGS.values(), *PLUGIN_ARGS.values()]
    references, found = models_json_schema(
        [(each, "validation") for each in models], schema_generator=_Generator
    )
    definitions = found["$defs"]

    def definition(model: Any) -> dict[str, Any]:
        made: dict[str, Any] = definitions[references[model, "validation"]["$ref"].rpartition("/")[2]]
        return made

    def args_by_name(models: Mapping[str, type[BaseModel]]) -> list[dict[str, Any]]:
        return [
            {
                "if": {"properties": {"name": {"const": name}}, "required": ["name"]},
                "then": {
                    "properties": {"args": {"anyOf": [references[model, "validation"], {"type": "null"}]}}
                },
            }
            for name, model in models.items()
        ]

    for model in ARGS.values():  # Upstream lets arguments name their own type.
        definition(model)["properties"] |= {key: {"type": "string"} for key in ("apiVersion", "kind")}
    entry = definitions["PluginConfig"]
    entry["properties"]["name"] = {"enum": list(ARGS)}
    entry["allOf"] = args_by_name(ARGS)
    definitions["SchedulerPluginConfig"]["allOf"] = args_by_name(PLUGIN_ARGS)
    definitions["PluginSet"]["properties"]["enabled"] = {
        "type": ["array", "null"],
        "items": {"enum": list(ARGS)},
    }
    document = definitions.pop("Document")
    # Real files carry these two keys of older formats. They change nothing, and `check` warns of them.
    definitions["Plugins"]["properties"]["evictor"] = {"deprecated": True}
    document["properties"]["strategies"] = {"type": "null", "deprecated": True}
    document["properties"] |= {"apiVersion": {"const": V1ALPHA2}, "kind": {"const": KIND}}
    return {"$schema": GenerateJsonSchema.schema_dialect, **document, "title": KIND, "$defs": definitions}
