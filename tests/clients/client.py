"""Drives a server with the official Python client: reads a Plan on stdin, prints a Report on stdout.

client.mjs is its twin.
"""

import asyncio
import json
import sys
from contextlib import AsyncExitStack
from typing import Any, Literal, TypedDict

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client


class Command(TypedDict):
    command: str
    args: list[str]
    env: dict[str, str]


class Endpoint(TypedDict):
    url: str
    token: str
    headers: dict[str, str]


class Call(TypedDict):
    name: str
    arguments: dict[str, Any]


class Plan(TypedDict):
    generation: Literal["legacy", "modern"]
    server: Command | Endpoint
    calls: list[Call]


class Report(TypedDict):
    protocolVersion: str
    instructions: str | None
    tools: list[str]
    results: list[dict[str, Any]]


async def connect(plan: Plan, stack: AsyncExitStack) -> Client:
    server = plan["server"]
    mode = "auto" if plan["generation"] == "modern" else "legacy"
    if "command" in server:
        return await stack.enter_async_context(Client(StdioServerParameters(**server), mode=mode))
    headers = {**server["headers"], "Authorization": f"Bearer {server['token']}"}
    http = await stack.enter_async_context(httpx2.AsyncClient(headers=headers, timeout=120, trust_env=False))
    return await stack.enter_async_context(Client(streamable_http_client(server["url"], http_client=http), mode=mode))


async def follow(plan: Plan) -> Report:
    async with AsyncExitStack() as stack:
        client = await connect(plan, stack)
        listed = await client.list_tools()
        results = [await client.call_tool(call["name"], call["arguments"]) for call in plan["calls"]]
        return Report(
            protocolVersion=client.protocol_version,
            instructions=client.instructions,
            tools=[tool.name for tool in listed.tools],
            results=[result.model_dump(mode="json", by_alias=True, exclude_none=True) for result in results],
        )


if __name__ == "__main__":
    json.dump(asyncio.run(follow(json.load(sys.stdin.buffer))), sys.stdout)
