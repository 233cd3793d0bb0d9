"""Check, then write: concurrent bids on several auctions.

A bid reads the highest price, and is stored only if it is higher. Without a lock, two bidders read the same price and
both win. With one lock for each auction, each price has one winner, a tie loses, and auctions do not wait for each
other. The same code is safe with bidders in many processes.

    python examples/auction.py
"""

import asyncio
import tempfile
from pathlib import Path

from onelane import Lock


async def bid(house: Path, auction: str, bidder: str, price: int) -> bool:
    ledger = house / f"{auction}.txt"
    async with Lock(f"auction/{auction}", timeout=60, label=bidder, directory=house / "locks"):
        if price <= await asyncio.to_thread(highest_price, ledger):
            return False
        # Not in a thread, which would go on writing if this task were cancelled and the lock passed on.
        record(ledger, bidder, price)
        return True


def highest_price(ledger: Path) -> int:
    return int(ledger.read_text().split()[-1]) if ledger.exists() else 0


def record(ledger: Path, bidder: str, price: int) -> None:
    with ledger.open("a") as file:
        print(bidder, price, file=file)


async def main(house: Path) -> None:
    bids = [
        (auction, bidder, price)
        for price, bidders in ((100, ["Ann", "Bob", "Cy"]), (120, ["Bob", "Cy", "Ann"]), (110, ["Cy"]))
        for bidder in bidders
        for auction in ("clock", "vase")
    ]
    outcomes = await asyncio.gather(*(bid(house, *each) for each in bids))
    for (auction, bidder, price), accepted in zip(bids, outcomes, strict=True):
        print(f"{auction}: {bidder} bids {price}, {'accepted' if accepted else 'too low'}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch)))
