"""VHLO's operations, as the StableHLO operations that they are versions of."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntFlag
from typing import Any

from stridewise.frontends.stablehlo.bytecode.container import Container, Cursor
from stridewise.frontends.stablehlo.bytecode.vhlo import Decoder
from stridewise.frontends.stablehlo.syntax import MOST_NESTING, Module, ModuleError, Name, Operation, Region
from stridewise.frontends.stablehlo.types import FunctionType
from stridewise.graph.nodes import Origin

_DOT = "lhs_batching_dimensions lhs_contracting_dimensions rhs_batching_dimensions rhs_contracting_dimensions"
_ALGORITHM = """precision_config lhs_precision_type rhs_precision_type accumulation_type lhs_component_count
    rhs_component_count num_primitive_operations allow_imprecise_accumulation"""
_CONVOLUTION = """window_strides lhs_dilation rhs_dilation window_reversal feature_group_count batch_group_count
    input_batch_dimension input_feature_dimension input_spatial_dimensions precision_config
    kernel_input_feature_dimension kernel_output_feature_dimension kernel_spatial_dimensions
    output_batch_dimension output_feature_dimension output_spatial_dimensions"""
_GATHER = "offset_dims collapsed_slice_dims start_index_map index_vector_dim indices_are_sorted"
_BATCHED_GATHER = f"{_GATHER} operand_batching_dims start_indices_batching_dims"
_SCATTER = """update_window_dims inserted_window_dims scatter_dims_to_operand_dims index_vector_dim
    indices_are_sorted unique_indices"""
_CUSTOM_CALL = """call_target_name has_side_effect backend_config api_version called_computations operand_layouts
    result_layouts output_operand_aliases"""
_GROUPS, _WINDOW = "replica_groups channel_id", "window_dimensions window_strides padding"
_TRANSFER = "channel_id channel_type is_host_transfer"
_APPROXIMATE = """cbrt_v2 cosine_v2 exp2_v1 exponential_v2 exponential_minus_one_v2 log_v2 log2_v1 log_plus_one_v2
    logistic_v2 rsqrt_v2 sine_v2 sqrt_v2 tan_v2 tanh_v2"""

# The attributes of each op that has any. An artifact holds just their values, in the alphabetical order of these names.
_ATTRIBUTES = {
    _APPROXIMATE: "result_accuracy",
    "all_gather_v1 all_gather_v2": f"{_GROUPS} use_global_device_ids all_gather_dim",
    "all_reduce_v1 all_reduce_v2": f"{_GROUPS} use_global_device_ids",
    "all_to_all_v1 all_to_all_v2": f"{_GROUPS} split_dimension concat_dimension split_count",
    "batch_norm_grad_v1 batch_norm_inference_v1 batch_norm_training_v1": "epsilon feature_index",
    "broadcast_v1": "broadcast_sizes",
    "broadcast_in_dim_v1": "broadcast_dimensions",
    "call_v1": "callee",
    "cholesky_v1": "lower",
    "collective_broadcast_v1": _GROUPS,
    "collective_broadcast_v2": f"{_GROUPS} has_dynamic_root",
    "collective_permute_v1": "source_target_pairs channel_id",
    "collective_reduce_v1": f"{_GROUPS} use_global_device_ids has_dynamic_root",
    "compare_v1": "comparison_direction compare_type",
    "composite_v1 composite_v2": "name composite_attributes decomposition version",
    "concatenate_v1 get_dimension_size_v1 set_dimension_size_v1": "dimension",
    "constant_v1": "value",
    "convolution_v1": f"{_CONVOLUTION} padding",
    "custom_call_v1": _CUSTOM_CALL,
    "custom_call_v2": f"{_CUSTOM_CALL} result_tilings",
    "dot_v1": "precision_config",
    "dot_general_v1": f"{_DOT} precision_config",
    "dot_general_v2": f"{_DOT} {_ALGORITHM}",
    "dot_general_v3": f"{_DOT} {_ALGORITHM} block_scaling_config sparsity_config",
    "dynamic_broadcast_in_dim_v1": "broadcast_dimensions known_expanding_dimensions known_nonexpanding_dimensions",
    "dynamic_conv_v2": _CONVOLUTION,
    "dynamic_gather_v1": _GATHER,
    "dynamic_gather_v2": _BATCHED_GATHER,
    "dynamic_iota_v1 iota_v1": "iota_dimension",
    "dynamic_slice_v1": "slice_sizes",
    "einsum_v1 unary_einsum_v1": "einsum_config",
    "fft_v1": "fft_type fft_length",
    "func_v1": "sym_name function_type sym_visibility arg_attrs res_attrs",
    "gather_v1": f"{_GATHER} slice_sizes",
    "gather_v2": f"{_BATCHED_GATHER} slice_sizes",
    "get_tuple_element_v1": "index",
    "infeed_v1": "infeed_config layout",
    "map_v1 reduce_v1 reverse_v1": "dimensions",
    "outfeed_v1": "outfeed_config",
    "pad_v1": "edge_padding_low edge_padding_high interior_padding",
    "recv_v1 send_v1": _TRANSFER,
    "recv_v2 send_v2": f"{_TRANSFER} source_target_pairs",
    "reduce_precision_v1": "exponent_bits mantissa_bits",
    "reduce_scatter_v1": f"{_GROUPS} use_global_device_ids scatter_dimension",
    "reduce_window_v1": f"{_WINDOW} base_dilations window_dilations",
    "rng_v1": "rng_distribution",
    "rng_bit_generator_v1": "rng_algorithm",
    "scatter_v1": _SCATTER,
    "scatter_v2": f"{_SCATTER} input_batching_dims scatter_indices_batching_dims",
    "select_and_scatter_v1": _WINDOW,
    "slice_v1": "start_indices limit_indices strides",
    "sort_v1": "dimension is_stable",
    "torch_index_select_v1": "dim batch_dims",
    "transpose_v1": "permutation",
    "triangular_solve_v1": "left_side lower unit_diagonal transpose_a",
}
_PROPERTIES = {op: sorted(names.split()) for ops, names in _ATTRIBUTES.items() for op in ops.split()}
# VHLO spreads out the fields of these attributes among the others.
_STRUCTS = {
    **dict.fromkeys(("convolution", "dynamic_conv", "gather", "dynamic_gather"), "dimension_numbers"),
    "dot_general": "dot_dimension_numbers",
    "scatter": "scatter_dimension_numbers",
}
# JAX leaves Shardy's annotations in, between casts to MLIR's own types and back. One process has nothing to shard.
_TRANSPARENT = ("builtin.unrealized_conversion_cast", "sdy.sharding_constraint", "sdy.reshard")
_VERSIONED = re.compile(r"vhlo\.(\w+)_v\d")


class _Has(IntFlag):
    """The parts that follow an op's name."""

    ATTRIBUTES = 1
    RESULTS = 2
    OPERANDS = 4
    SUCCESSORS = 8
    REGIONS = 16
    USE_ORDERS = 32
    PROPERTIES = 64


@dataclass
class _Values:
    """Values have numbers. Each region reserves a run of them, which is free again once it closes."""

    defined: dict[int, Name] = field(default_factory=dict)
    reserved: int = 0


def read(cursor: Cursor) -> Module:
    return _Reader(Container(cursor)).module()


class _Reader:
    def __init__(self, container: Container) -> None:
        self._container, self._decoder = container, Decoder(container)
        self._module = Module(container.operations.origin)
        self._labels: dict[Name, str] = {}
        self._depth = 0

    def module(self) -> Module:
        cursor = self._container.operations
        self._block(cursor, _Values(), iter(()), declares=True)
        return self._module.labelled(self._labels)

    def _regions(self, cursor: Cursor, values: _Values, at: Origin, declares: bool) -> list[Region]:
        count, is_isolated = cursor.flagged()
        if is_isolated:
            (_, cursor), values = cursor.section(self._container.start), _Values()
        self._depth += 1
        if self._depth > MOST_NESTING:
            cursor.fail(f"this is nested more than {MOST_NESTING} deep")
        regions = [self._region(cursor, values, at, declares) for _ in cursor.times(count)]
        self._depth -= 1
        return regions

    def _region(self, cursor: Cursor, values: _Values, at: Origin, declares: bool) -> Region:
        if (blocks := cursor.number()) != 1:
            cursor.fail(f"a region has one block, not {blocks}")
        numbers = range(values.reserved, values.reserved + len(cursor.times(cursor.number())))
        values.reserved = numbers.stop
        arguments, operations = self._block(cursor, values, unused := iter(numbers), declares)
        if next(unused, None) is not None:
            cursor.fail(f"the region defines fewer than the {len(numbers)} values that it declares")
        for number in numbers:
            del values.defined[number]
        values.reserved = numbers.start
        if declares:
            return Region([], [], [], at)
        if not operations or operations[-1].name != "return":
            cursor.fail("the region does not end in a return")
        return Region(arguments, operations[:-1], operations[-1].operands, at)

    def _block(
        self, cursor: Cursor, values: _Values, numbers: Iterator[int], declares: bool
    ) -> tuple[list[Name], list[Operation]]:
        """A block that `declares` holds modules and functions, and no other may."""

        def define(names: list[Name]) -> list[Name]:
            for name in names:
                if (number := next(numbers, None)) is None:
                    cursor.fail("the region defines more values than it declares")
                values.defined[number] = name
            return names

        def argument() -> Name:
            index, has_location = cursor.flagged()
            name = Name(self._decoder.type(cursor, index))
            self._labels[name] = self._decoder.label(cursor) if has_location else ""
            return name

        count, has_arguments = cursor.flagged()
        arguments = define(cursor.several(argument)) if has_arguments else []
        if has_arguments and cursor.byte():
            _skip_use_orders(cursor, len(arguments))
        operations = []
        for _ in cursor.times(count):
            op = self._operation(cursor, values)
            if declares:
                self._declare(op)
            elif op.name in _TRANSPARENT:
                define(op.operands)
            else:
                define(op.results)
                operations.append(op)
        return arguments, operations

    def _declare(self, op: Operation) -> None:
        match op.name, op.regions, op.attributes:
            case "func", [body], {"sym_name": str(symbol), "function_type": FunctionType(results=results)}:
                self._module.define(symbol, body, results)
            case name, _, _ if name not in ("builtin.module", "sdy.mesh"):
                raise ModuleError(f"expected a module or a function, found {name!r}", op.at)

    def _operation(self, cursor: Cursor, values: _Values) -> Operation:
        def use() -> Name:
            return values.defined.get(number := cursor.number()) or cursor.fail(f"value {number} is not defined")

        at, (dialect, versioned) = cursor.origin, cursor.lookup(self._container.names, "op")
        portable = _VERSIONED.fullmatch(name := f"{dialect}.{versioned}")
        if not portable and name not in ("builtin.module", "sdy.mesh", *_TRANSPARENT):
            raise ModuleError(f"unknown op {name}", at)
        name, has, _location = portable[1] if portable else name, _Has(cursor.byte()), cursor.number()
        attributes = self._decoder.attribute(cursor) if _Has.ATTRIBUTES in has else {}
        if not isinstance(attributes, dict) or _Has.SUCCESSORS in has:
            raise ModuleError(f"{name} must have a dictionary of attributes, and no successors", at)
        packed = cursor.lookup(self._container.properties, "property") if _Has.PROPERTIES in has else cursor.part(0)
        if portable:
            attributes = attributes | self._properties(packed.copy(), versioned)
        if name in _STRUCTS:
            attributes[_STRUCTS[name]] = dict(attributes)
        types = cursor.several(cursor.number) if _Has.RESULTS in has else []
        results = [Name(self._decoder.type(cursor, index)) for index in types if portable]
        operands = cursor.several(use) if _Has.OPERANDS in has else []
        if _Has.USE_ORDERS in has:
            _skip_use_orders(cursor, len(types))
        regions = self._regions(cursor, values, at, name == "builtin.module") if _Has.REGIONS in has else []
        return Operation(name, operands, results, attributes, regions, at)

    def _properties(self, cursor: Cursor, op: str) -> dict[str, Any]:
        properties = {name: self._decoder.attribute(cursor) for name in _PROPERTIES.get(op, ())}
        if cursor.left:
            cursor.fail(f"vhlo.{op} has more than {len(properties)} attributes")
        return properties


def _skip_use_orders(cursor: Cursor, values: int) -> None:
    """The order in which MLIR lists each value's uses, which means nothing to a program."""
    for _ in cursor.times(cursor.number() if values > 1 else 1):
        if values > 1:
            cursor.number()
        for _ in cursor.times(cursor.flagged()[0]):
            cursor.number()
