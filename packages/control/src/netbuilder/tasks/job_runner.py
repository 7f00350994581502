"""Running a job, and resuming it from a checkpoint."""

import contextlib

from netbuilder.errors import RunError
from netbuilder.extend.runtime import offset_seeded_streams
from netbuilder.staging import runs_programs

from .checkpoints.checkpointer import Checkpointer
from .checkpoints.managers import MultiNodeCheckpointManager
from .job import Job
from .session import Session


class JobRunner:
    """Runs a job, with a checkpoint after its `init_group` (epoch 0) and after each epoch.

    By default it resumes from the latest complete checkpoint, and raises `RunError` if a different job wrote that.
    `resume_from_epoch` selects the checkpoint, accepts a changed job whose blobs are compatible, and abandons the
    checkpoints of later epochs.
    """

    def __init__(
        self,
        job: Job,
        checkpoint_manager: MultiNodeCheckpointManager | None = None,
        resume_from_epoch: int | None = None,
    ) -> None:
        if resume_from_epoch is not None and checkpoint_manager is None:
            raise ValueError(f"resume_from_epoch={resume_from_epoch} requires checkpoint_manager, which is None")
        self.job = job
        self.checkpoint_manager = checkpoint_manager
        self.resume_from_epoch = resume_from_epoch

    @runs_programs
    def train(self, session: Session) -> int:
        """Run the job to completion, and return the number of its last epoch."""
        job = self.job
        if not job.stop_conditions and job.max_epochs is None:
            raise RunError(
                "the job has no stop condition and no epoch limit, so it would never end; "
                "call epoch_limiter or add_stop_condition"
            )
        init_group = session.compile(job.init_group)
        epoch_group = session.compile(job.epoch_group)
        with contextlib.ExitStack() as stack:
            checkpointer = None
            if self.checkpoint_manager:
                checkpointer = Checkpointer(job, self.checkpoint_manager, session, self.resume_from_epoch)
                stack.callback(checkpointer.close)
            session.run(init_group)
            epoch, is_finished = checkpointer.start() if checkpointer else (0, False)

            while not is_finished and (job.max_epochs is None or epoch < job.max_epochs):
                with offset_seeded_streams(epoch):
                    session.run(epoch_group)
                epoch += 1
                is_finished = any(bool(condition.fetch()) for condition in job.stop_conditions)
                if checkpointer:
                    checkpointer.save(epoch, is_finished)

            session.run(job.download_group)
            session.run(job.exit_group)
        return epoch
