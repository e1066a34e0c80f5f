"""What the machine has: its cards' names and its shared memory."""

import msgspec

from patcher.doctor.report import Finding
from patcher.doctor.rounds import VISIBLE, Job, Probe
from patcher.errors import BadInput, Unavailable

_QUEUE = 24 << 20  # vLLM's ranks share a queue of six blocks of 4 MiB.
_AMPLE = 1 << 30  # The collective libraries add their own buffers, whose size isn't published.
WHERE = "Run doctor inside the vendor's container, or give --image, --python or --rehearse."


class Machine(msgspec.Struct, frozen=True):
    torch: str
    stand_ins: bool
    visible: str | None  # CUDA_VISIBLE_DEVICES, as the probe found it.
    count: int | None  # Only where that variable is unset.
    shared_memory: int  # Free bytes.

    def cards(self) -> list[str]:
        if self.visible is None:
            if not self.count:
                raise Unavailable(f"torch {self.torch} sees no card", WHERE)
            return [str(index) for index in range(self.count)]
        cards = [card.strip() for card in self.visible.split(",") if card.strip()]
        if not cards or cards[0] == "-1":
            raise Unavailable(f"{VISIBLE}={self.visible} hides every card", "Unset it.")
        if len(set(cards)) < len(cards):
            raise BadInput(f"{VISIBLE}={self.visible} names a card twice", "Name each once.")
        return cards

    def judge_shared_memory(self, ranks: int) -> Finding:
        subject, detail = "shared memory", f"/dev/shm has {self.shared_memory >> 20:,} MiB free"
        hint = "Start the container with --ipc=host, or with --shm-size=2g."
        if ranks == 1 or self.shared_memory >= _AMPLE:
            return Finding(subject, "passed", detail)
        if self.shared_memory < _QUEUE:
            need = f"vLLM's ranks need {_QUEUE >> 20} MiB for their queue alone"
            return Finding(subject, "failed", f"{detail}, and {need}", hint)
        return Finding(subject, "warning", f"{detail}, which the collectives may outgrow", hint)


def survey(probe: Probe) -> Machine:
    [journal] = probe.run([Job("survey")])
    *_, last = journal.values()
    if last.passed:
        return msgspec.convert(last.value, Machine)
    if last.status in ("hung", "unkillable"):
        hint = f"Name the cards, as in {VISIBLE}=0,1,2,3, and doctor tries each alone."
        raise Unavailable(f"torch can't count the cards: {last.detail}", hint)
    raise Unavailable(f"The probe can't use torch: {last.detail}", WHERE)
