"""States as extra parameters and results of the main function, which an executor carries from run to run."""

from typing import Any

from tvm import relax

from tvm_tflite_ext.bridge.lift import bindings_of, callee_of, marked_primitive
from tvm_tflite_ext.ir.primitives import ReadState, WriteState
from tvm_tflite_ext.ir.program import State


def expose_states(module: Any) -> tuple[Any, list[State]]:
    """The main function then always returns a tuple."""
    main, bindings = module["main"], []
    parameters, initial, final, states = {}, {}, [], []
    for binding in bindings_of(main):
        function = callee_of(binding.value, module)
        primitive = None if function is None else marked_primitive(function)
        if isinstance(primitive, ReadState):
            parameters[primitive.key] = relax.Var("state", binding.var.ty)
            initial[primitive.key] = binding.value.args[1].fields[0].value.numpy()
            bindings.append(relax.VarBinding(binding.var, parameters[primitive.key]))
        elif isinstance(primitive, WriteState):
            states.append(State(primitive.key, initial[primitive.key], primitive.messages))
            final.append(binding.value.args[1].fields[0])
        else:
            bindings.append(binding)
    returned = main.body.body
    outputs = (
        [returned[i] for i in range(len(returned.ty.fields))]
        if isinstance(returned.ty, relax.TupleType)
        else [returned]
    )
    blocks = relax.BlockBuilder(module)
    with blocks.function("main", [*main.params, *(parameters[state.key] for state in states)]):
        with blocks.dataflow():
            for binding in bindings:
                blocks.emit_normalized(binding)
            result = blocks.emit_output(relax.Tuple([*outputs, *final]))
        blocks.add_func = lambda function, name: blocks.update_func(
            module.get_global_var(name), function
        )
        blocks.emit_func_output(result)
    return blocks.get(), states
