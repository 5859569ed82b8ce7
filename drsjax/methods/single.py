"""`single`: a separate network for each task. It cannot forget, and it transfers nothing."""

from jax import Array
from jaxtyping import PRNGKeyArray

from drsjax._trees import put, take, zeros_stack
from drsjax.methods import finetune, learner
from drsjax.methods.base import Context, Images, Logits, Method, MethodSettings, SumOverTask, Task
from drsjax.methods.contract import Contract, cannot_forget
from drsjax.methods.learner import State

Settings = MethodSettings


def build(context: Context, settings: Settings) -> Method:
    plain = finetune.build(context, settings)

    def init(key: PRNGKeyArray) -> State:
        state = plain.init(key)
        return state._replace(memory=zeros_stack(learner.shared(state.params), context.num_tasks))

    def begin_task(state: State, task: Task) -> State:
        params = context.model.init(task.key)
        return plain.begin_task(state._replace(params=params), task)

    def end_task(state: State, task: Task, _: SumOverTask) -> State:
        networks = put(state.memory, task.id, learner.shared(state.params))
        return learner.keep_head(state, task)._replace(memory=networks)

    def predict(state: State, task_id: Array, images: Images) -> Logits:
        network = take(state.memory, task_id)
        return plain.predict(state._replace(params=network), task_id, images)

    reason = "it keeps a network for each task, and only the task id can choose among them"
    return Method(init, begin_task, plain.step, end_task, predict, needs_task_id=reason)


CONTRACT = Contract(cannot_forget, off=None)
