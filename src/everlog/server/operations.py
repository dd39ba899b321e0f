"""What an operation of the JSON API is: how its input is read, its answer written, and both described in OpenAPI."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from http import HTTPStatus
from importlib.metadata import version
from inspect import getdoc
from typing import Any, get_type_hints

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError, create_model
from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.responses import Response

from everlog.core.records import Json, as_json

SPACE_HEADER = "X-Everlog-Space"
_ERRORS = {
    400: "invalid",
    401: "unauthorized",
    403: "forbidden",
    404: "not_found",
    405: "wrong_method",
    409: "incomplete",
    413: "too_large",
    429: "rate_limited",
    500: "internal",
    503: "unavailable",
}


class Input(BaseModel):
    """A misspelt field is refused, and null stands for a field that is left out."""

    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)

    @property
    def given(self) -> Json:
        return {name: value for name, value in vars(self).items() if value is not None}


class Problem(BaseModel):
    code: str
    message: str


class Error(BaseModel):
    error: Problem


@dataclass(frozen=True)
class Operation:
    method: str
    path: str
    run: Callable[[Any, Any], object]
    """Takes the caller and an `Input`. Its name, docstring and annotations make its description."""
    key: str | None
    """The field that holds the result, if the result is not an object itself."""
    needs_app: bool

    @cached_property
    def types(self) -> tuple[type[Input], Any]:
        """Of its input and its result."""
        _, given, result = get_type_hints(self.run).values()
        return given, result

    def read(self, query: QueryParams, body: bytes) -> Input:
        """A GET has its input in the query, and any other request in the body."""
        kind, is_get = self.types[0], self.method == "GET"
        if query and not is_get:
            raise HTTPException(400, f"A {self.method} takes no query. Send the fields as JSON in the body.")
        try:
            fields = dict(query) if is_get else json.loads(body or "{}")
        except (ValueError, RecursionError) as error:
            raise HTTPException(400, f"The body is not JSON ({error}). Send one JSON object, in UTF-8.") from None
        if not isinstance(fields, dict):
            raise HTTPException(400, 'The body is not a JSON object. Send one with named fields: {"name": ...}.')
        try:
            return kind.model_validate(fields, strict=not is_get)
        except ValidationError as error:
            first, known = error.errors()[0], ", ".join(kind.model_fields) or "none"
            place = ".".join(map(str, first["loc"]))
            raise HTTPException(400, f"`{place:.80}`: {first['msg']}. Correct it; the fields are: {known}.") from None

    def answer(self, result: object) -> Response:
        if isinstance(result, Response):
            return result
        return json_response({self.key: result} if self.key else result or {})


def json_response(value: object, status: int = 200, headers: Any = None) -> Response:
    """In ASCII, which can also carry the half of a surrogate pair that a stored message may have."""
    return Response(json.dumps(value, default=as_json), status, headers, "application/json")


def error_response(error: HTTPException) -> Response:
    problem = {"code": _ERRORS[error.status_code], "message": error.detail}
    return json_response({"error": problem}, error.status_code, error.headers)


def openapi(operations: Sequence[Operation]) -> Json:
    types: dict[object, Any] = {"error": Error}
    for each in operations:
        given, result = each.types
        field: Json = {each.key: (result, ...)} if each.key else {}
        is_wrapped = each.key or result in (type(None), Response)
        name = each.run.__name__.title().replace("_", "") + "Answer"
        types |= {(each, "in"): given, (each, "out"): create_model(name, **field) if is_wrapped else result}
    refs, definitions = TypeAdapter.json_schemas(
        [(key, "validation", TypeAdapter(kind)) for key, kind in types.items()],
        ref_template="#/components/schemas/{model}",
    )
    content = {key: {"application/json": {"schema": schema}} for (key, _), schema in refs.items()}
    paths: dict[str, Json] = {}
    for each in operations:
        paths.setdefault(each.path, {})[each.method.lower()] = _described(each, content)
    return {
        "openapi": "3.1.0",
        "info": {"title": "everlog", "version": version("everlog")},
        "paths": paths,
        "security": [{"token": []}],
        "components": {
            "schemas": definitions["$defs"],
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _described(operation: Operation, content: dict[object, Json]) -> Json:
    given, result = operation.types
    text = {"type": "string", "minLength": 1}
    space = "The customer's space, percent-encoded. An app token that was made with no space needs it."
    parameters: list[Json] = [{"name": SPACE_HEADER, "in": "header", "description": space, "schema": text}]
    if "{id}" in operation.path:
        parameters.append({"name": "id", "in": "path", "required": True, "schema": text})
    body = {}
    if operation.method == "GET":
        fields = given.model_json_schema()["properties"]
        parameters += [{"name": name, "in": "query", "schema": schema} for name, schema in fields.items()]
    else:
        is_required = any(field.is_required() for field in given.model_fields.values())
        body["requestBody"] = {"required": is_required, "content": content[operation, "in"]}
    answers = {200: {"application/zip": {}} if result is Response else content[operation, "out"]}
    answers |= dict.fromkeys(_ERRORS, content["error"])
    return body | {
        "operationId": operation.run.__name__,
        "description": f"{getdoc(operation.run)}" + " It needs an app token." * operation.needs_app,
        "parameters": parameters,
        "responses": {str(n): {"description": HTTPStatus(n).phrase, "content": each} for n, each in answers.items()},
    }
