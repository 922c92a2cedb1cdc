"""The floor for CPU a call: aiohttp on uvloop, posting and parsing, and nothing else."""

import asyncio
import sys

import aiohttp
import uvloop


async def main(url: str, model: str, calls: int, at_once: int) -> None:
    numbers = iter(range(calls))

    async def work(session: aiohttp.ClientSession) -> None:
        for number in numbers:
            question = f"Question {number}: repeat this line."
            body = {"model": model, "messages": [{"role": "user", "content": question}]}
            async with session.post(f"{url}/v1/chat/completions", json=body) as response:
                assert (await response.json())["choices"][0]["message"]["content"] == question

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(work(session) for _ in range(at_once)))


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])))
