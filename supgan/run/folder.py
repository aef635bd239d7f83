"""A run's folder: claiming it, finding the checkpoint to go on from, and making room for a new run."""

from contextlib import ExitStack
from pathlib import Path

from basicsr.utils import get_time_str

from supgan_data.errors import UserError
from supgan_data.storage.locks import Lock, try_lock
from supgan_model.training.checkpoints import Checkpoints, Content, load_checkpoint, unused_path

from .settings import RunSettings
from .stock import read_state

_LOCK_PATIENCE = 15  # seconds; a killed run's data workers take up to 5 to notice


def lock_folder(settings: RunSettings, until: ExitStack) -> None:
    folder = settings.folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    outcome = until.enter_context(try_lock(folder.with_name(f".{folder.name}.lock"), _LOCK_PATIENCE))
    if outcome is Lock.TAKEN:
        raise UserError(f"{folder}: another process is running it. Stop that, or choose another name.")
    if outcome is Lock.UNSUPPORTED:
        settings.warnings.append(f"{folder} cannot be locked on its file system. Do not start this run twice at once.")


def find_state(settings: RunSettings) -> Content | None:
    """The state to resume, or None for a new run. A stock model's has its own `path` added."""
    args, paths, own = settings.args, settings.values["path"], Checkpoints(settings.folder)
    named = paths.get("resume_state")
    if args.auto_resume and own.steps():
        if named:
            settings.warnings.append("Not used, since --auto_resume found a checkpoint: path:resume_state.")
            paths["resume_state"] = None
        state = _newest(settings)
    elif named:
        if args.restart:
            raise UserError(f"--restart starts from step 1, but path:resume_state names {named}. Leave one out.")
        if Path(named).suffix.lower() in (".pth", ".safetensors"):
            raise UserError(
                f"path:resume_state: {named} holds only weights. Name a run's training_states/<step>.state, "
                "or start from these weights with path:pretrain_network_g."
            )
        if own.steps() and Path(named).resolve().parent != own.states.resolve():
            raise UserError(f"{settings.folder}: holds another run than {named}. Choose another name.")
        state = _read(settings, named)
    elif args.auto_resume and own.has_lost_its_states():
        raise UserError(
            f"{settings.folder}: has trained networks, but no training_states to resume. To go on from their weights, "
            "set path:pretrain_network_g under another name. To move them aside and start again, use --restart."
        )
    elif not (args.restart or args.debug) and (step := own.unfinished_at()):
        raise UserError(
            f"{settings.folder}: holds an unfinished run, saved at step {step:,}. Add --auto_resume to go on with it, "
            "or --restart to move it aside and start again."
        )
    else:
        return None
    if state["iter"] > (total := settings.values["train"]["total_iter"]):
        raise UserError(f"train:total_iter is {total}, but the run has already reached step {state['iter']}.")
    return state


def _read(settings: RunSettings, path: str | Path) -> Content:
    if settings.ours:
        return load_checkpoint(path)
    return read_state(path, settings.values["model_type"]) | {"path": str(path)}


def _newest(settings: RunSettings) -> Content:
    """The newest that can be read."""
    reasons: list[str] = []
    for path in Checkpoints(settings.folder).state_paths():
        try:
            state = _read(settings, path)
        except UserError as error:
            reasons.append(str(error))
        else:
            settings.warnings += [f"Passed over a checkpoint: {reason}" for reason in reasons]
            return state
    summary = f"{settings.folder}: none of its checkpoints can be resumed. Nothing was changed."
    raise UserError("\n".join([summary, *reasons[:5]]))


def make_fresh(folder: str | Path) -> None:
    """Make `folder`, and move an old one aside."""
    folder = Path(folder)
    if folder.exists():
        aside = folder.rename(unused_path(folder.with_name(f"{folder.name}_archived_{get_time_str()}")))
        print(f"Moved the old {folder} to {aside.name}.", flush=True)
    folder.mkdir(parents=True)
