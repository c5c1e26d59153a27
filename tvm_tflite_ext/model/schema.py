"""Every field of the file format that this package knows. It is the schema of LiteRT 2.4.1,
with the differences of Circle 0.10, and the part of TFLite's metadata that we show or use.

The list is our own, so that a newer `tflite` package cannot make a field count as known while no
converter reads it. To add a field, name it here and make its converter honour or refuse it.

A table lists its fields in the order of their slots, each as `name:kind` or `name:kind=default`.
A kind is a NumPy type, an enumeration, `string`, `union`, another table, or `[kind]` for a vector.
A bare name is an int32. The kind `retired` marks a slot that LiteRT no longer reads.
"""

import functools
from typing import NamedTuple

from tvm_tflite_ext.base.dtypes import TYPE_NAMES
from tvm_tflite_ext.model import members


class Field(NamedTuple):
    slot: int
    kind: str
    default: int


class Enumeration(NamedTuple):
    """Stored as `dtype`. The known members are numbered from 0 to `members - 1`, or `added`."""

    dtype: str
    members: int
    added: range = range(0)

    def has(self, member: int) -> bool:
        return 0 <= member < self.members or member in self.added


ENUMERATIONS = {
    "ActivationFunctionType": Enumeration("int8", 6),
    "CombinerType": Enumeration("int8", 3),
    "CustomOptionsFormat": Enumeration("int8", 1),
    "DimensionType": Enumeration("int8", 2),
    "FullyConnectedOptionsWeightsFormat": Enumeration("int8", 2),
    "LSHProjectionType": Enumeration("int8", 3),
    "LSTMKernelType": Enumeration("int8", 2),
    "MirrorPadMode": Enumeration("int8", 2),
    "Padding": Enumeration("int8", 2),
    "QuantizationDetails": Enumeration("uint8", 4),
    "ReduceWindowFunction": Enumeration("int32", 7),
    "RngAlgorithm": Enumeration("int8", 3),
    "SparseIndexVector": Enumeration("uint8", 4),
    "StablehloComparisonDirection": Enumeration("uint32", 6),
    "StablehloComparisonType": Enumeration("uint32", 5),
    "TensorType": Enumeration("int8", len(TYPE_NAMES)),
    "BuiltinOptions": Enumeration("uint8", 127),
    "BuiltinOptions2": Enumeration("uint8", 24),
    "CircleBuiltinOptions": Enumeration("uint8", 127, added=range(247, 255)),
    "CircleTensorType": Enumeration("int8", 19, added=range(-7, 0)),
}

_STRUCTURE = {
    "Model": """version:uint32 operator_codes:[OperatorCode] subgraphs:[SubGraph] description:string
        buffers:[Buffer] metadata_buffer:[int32] metadata:[Metadata] signature_defs:[SignatureDef]
        external_buffer_groups:[ExternalBufferGroup] external_buffers:[ExternalBuffer]""",
    "ExternalBufferGroup": "name:string",
    "ExternalBuffer": "id:uint32 group:uint32 offset:uint64 length:uint64 packing:string",
    "Metadata": "name:string buffer:uint32",
    "SignatureDef": """inputs:[TensorMap] outputs:[TensorMap] signature_key:string tag:retired
        subgraph_index:uint32""",
    "TensorMap": "name:string tensor_index:uint32",
    "SubGraph": """tensors:[Tensor] inputs:[int32] outputs:[int32] operators:[Operator] name:string
        debug_metadata_index:int32=-1""",
    "OperatorCode": "deprecated_builtin_code:int8 custom_code:string version:int32=1 builtin_code",
    "Operator": """opcode_index:uint32 inputs:[int32] outputs:[int32]
        builtin_options_type:BuiltinOptions builtin_options:union
        custom_options:[uint8] custom_options_format:CustomOptionsFormat
        mutating_variable_inputs:[bool] intermediates:[int32]
        large_custom_options_offset:uint64 large_custom_options_size:uint64
        builtin_options_2_type:BuiltinOptions2 builtin_options_2:union
        debug_metadata_index:int32=-1""",
    "Tensor": """shape:[int32] type:TensorType buffer:uint32 name:string
        quantization:QuantizationParameters is_variable:bool sparsity:SparsityParameters
        shape_signature:[int32] has_rank:bool variant_tensors:[VariantSubType]
        external_buffer:uint32""",
    "Buffer": "data:[uint8] offset:uint64 size:uint64",
    "QuantizationParameters": """min:[float32] max:[float32] scale:[float32] zero_point:[int64]
        details_type:QuantizationDetails details:union quantized_dimension""",
    "BlockwiseQuantization": "scales zero_points block_size block_shape:[int32]",
    "SparsityParameters": """traversal_order:[int32] block_map:[int32]
        dim_metadata:[DimensionMetadata]""",
    "DimensionMetadata": """format:DimensionType dense_size
        array_segments_type:SparseIndexVector array_segments:union
        array_indices_type:SparseIndexVector array_indices:union""",
    "Int32Vector": "values:[int32]",
    "Uint16Vector": "values:[uint16]",
    "Uint8Vector": "values:[uint8]",
}

# TFLite Micro's list of compressed tensors, which is a flatbuffer inside a metadata buffer.
_MICRO_COMPRESSION = {
    "CompressionMetadata": "schema_version:uint32=1 subgraphs:[CompressedSubgraph]",
    "CompressedSubgraph": "lut_tensors:[LutTensor]",
    "LutTensor": "tensor value_buffer:uint32 index_bitwidth:uint8",
}

# A flatbuffer inside a metadata buffer. Later fields of its tables are passed over.
_METADATA = {
    "ModelMetadata": """name:string description:string version:string
        subgraph_metadata:[SubGraphMetadata] author:string license:string""",
    "SubGraphMetadata": """name:string description:string input_tensor_metadata:[TensorMetadata]
        output_tensor_metadata:[TensorMetadata]""",
    "TensorMetadata": """name:string description:string dimension_names:[string] content:Content
        process_units:[ProcessUnit] stats:Stats associated_files:[AssociatedFile]""",
    "ProcessUnit": "options_type:uint8 options:union",
    "NormalizationOptions": "mean:[float32] std:[float32]",
    "AssociatedFile": "name:string description:string type:int8 locale:string",
}

# The flatbuffer at the start of a .litertlm file.
_BUNDLE = {
    "BundleHeader": "system_metadata:retired sections:BundleSections",
    "BundleSections": "objects:[BundleSection]",
    "BundleSection": "items:[BundleItem] begin_offset:uint64 end_offset:uint64 data_type:uint8",
    "BundleItem": "key:string value_type:uint8 value:union",
    "BundleText": "value:string",
}

_ACTIVATION = "fused_activation_function:ActivationFunctionType"
_ASYMMETRIC = "asymmetric_quantize_inputs:bool"
_BIAS_TYPE = "quantized_bias_type:TensorType"
_CLIPS = "cell_clip:float32 proj_clip:float32"
_DILATIONS = "dilation_w_factor:int32=1 dilation_h_factor:int32=1"
_STRIDES = "padding:Padding stride_w stride_h"

# An options table that is not listed has no fields.
_OPTIONS = {
    "AddOptions": f"{_ACTIVATION} pot_scale_int16:bool=1",
    "ArgMaxOptions": "output_type:TensorType",
    "ArgMinOptions": "output_type:TensorType",
    "BatchMatMulOptions": f"adj_x:bool adj_y:bool {_ASYMMETRIC}",
    "BidirectionalSequenceLSTMOptions": f"""{_ACTIVATION} {_CLIPS} merge_outputs:bool
        time_major:bool=1 {_ASYMMETRIC}""",
    "BidirectionalSequenceRNNOptions": f"""time_major:bool {_ACTIVATION} merge_outputs:bool
        {_ASYMMETRIC}""",
    "BucketizeOptions": "boundaries:[float32]",
    "CallOnceOptions": "init_subgraph_index",
    "CallOptions": "subgraph:uint32",
    "CastOptions": "in_data_type:TensorType out_data_type:TensorType",
    "ConcatEmbeddingsOptions": """num_channels num_columns_per_channel:[int32]
        embedding_dim_per_channel:[int32]""",
    "ConcatenationOptions": f"axis {_ACTIVATION}",
    "Conv2DOptions": f"{_STRIDES} {_ACTIVATION} {_DILATIONS} {_BIAS_TYPE}",
    "Conv3DOptions": f"""padding:Padding stride_d stride_w stride_h {_ACTIVATION}
        dilation_d_factor:int32=1 {_DILATIONS}""",
    "CumsumOptions": "exclusive:bool reverse:bool",
    "DepthToSpaceOptions": "block_size",
    "DepthwiseConv2DOptions": f"{_STRIDES} depth_multiplier {_ACTIVATION} {_DILATIONS}",
    "DivOptions": _ACTIVATION,
    "EmbeddingLookupSparseOptions": "combiner:CombinerType",
    "FakeQuantOptions": "min:float32 max:float32 num_bits narrow_range:bool",
    "FullyConnectedOptions": f"""{_ACTIVATION} weights_format:FullyConnectedOptionsWeightsFormat
        keep_num_dims:bool {_ASYMMETRIC} {_BIAS_TYPE} quant_spec:[uint8]""",
    "GatherOptions": "axis batch_dims",
    "GeluOptions": "approximate:bool",
    "HashtableOptions": "table_id key_dtype:TensorType value_dtype:TensorType",
    "IfOptions": "then_subgraph_index else_subgraph_index",
    "L2NormOptions": _ACTIVATION,
    "LeakyReluOptions": "alpha:float32",
    "LocalResponseNormalizationOptions": "radius bias:float32 alpha:float32 beta:float32",
    "LSHProjectionOptions": "type:LSHProjectionType",
    "LSTMOptions": f"{_ACTIVATION} {_CLIPS} kernel_type:LSTMKernelType {_ASYMMETRIC}",
    "MirrorPadOptions": "mode:MirrorPadMode",
    "MulOptions": _ACTIVATION,
    "OneHotOptions": "axis",
    "PackOptions": "values_count axis",
    "Pool2DOptions": f"{_STRIDES} filter_width filter_height {_ACTIVATION}",
    "RandomOptions": "seed:int64 seed2:int64",
    "ReducerOptions": "keep_dims:bool",
    "ReduceWindowOptions": "reduce_function:ReduceWindowFunction",
    "ReshapeOptions": "new_shape:[int32]",
    "ResizeBilinearOptions": """new_height:retired new_width:retired align_corners:bool
        half_pixel_centers:bool""",
    "ResizeNearestNeighborOptions": "align_corners:bool half_pixel_centers:bool",
    "ReverseSequenceOptions": "seq_dim batch_dim",
    "RNNOptions": f"{_ACTIVATION} {_ASYMMETRIC}",
    "SequenceRNNOptions": f"time_major:bool {_ACTIVATION} {_ASYMMETRIC}",
    "ShapeOptions": "out_type:TensorType",
    "SkipGramOptions": "ngram_size max_skip_size include_all_ngrams:bool",
    "SoftmaxOptions": "beta:float32",
    "SpaceToDepthOptions": "block_size",
    "SparseToDenseOptions": "validate_indices:bool",
    "SplitOptions": "num_splits",
    "SplitVOptions": "num_splits",
    "SqueezeOptions": "squeeze_dims:[int32]",
    "StridedSliceOptions": """begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask
        offset:bool""",
    "SubOptions": f"{_ACTIVATION} pot_scale_int16:bool=1",
    "SVDFOptions": f"rank {_ACTIVATION} {_ASYMMETRIC}",
    "TransposeConvOptions": f"{_STRIDES} {_ACTIVATION} {_BIAS_TYPE}",
    "UnidirectionalSequenceLSTMOptions": f"""{_ACTIVATION} {_CLIPS} time_major:bool {_ASYMMETRIC}
        diagonal_recurrent_tensors:bool""",
    "UniqueOptions": "idx_out_type:TensorType=2",
    "UnpackOptions": "num axis",
    "VarHandleOptions": "container:string shared_name:string",
    "WhileOptions": "cond_subgraph_index body_subgraph_index",
}

_STABLEHLO_OPTIONS = {
    "StablehloBroadcastInDimOptions": "broadcast_dimensions:[int64]",
    "StablehloCaseOptions": "branch_subgraph_indices:[int32]",
    "StablehloCompareOptions": """comparison_direction:StablehloComparisonDirection
        compare_type:StablehloComparisonType""",
    "StableHLOCompositeOptions": """name:string decomposition_subgraph_index
        composite_attributes:[uint8] composite_attributes_format:CustomOptionsFormat version""",
    "StablehloConcatenateOptions": "dimension:int64",
    "StablehloConvolutionOptions": """window_strides:[int64] padding:[int64] lhs_dilation:[int64]
        rhs_dilation:[int64] window_reversal:[bool]
        input_batch_dimension:int64 input_feature_dimension:int64 input_spatial_dimensions:[int64]
        kernel_input_feature_dimension:int64 kernel_output_feature_dimension:int64
        kernel_spatial_dimensions:[int64] output_batch_dimension:int64
        output_feature_dimension:int64 output_spatial_dimensions:[int64]
        feature_group_count:int64 batch_group_count:int64 precision_config:[uint32]""",
    "StablehloCustomCallOptions": """call_target_name:string has_side_effect:bool
        backend_config:string api_version called_computations:[int32] custom_attributes:[uint8]""",
    "StablehloDotGeneralOptions": """lhs_batching_dimensions:[int64] rhs_batching_dimensions:[int64]
        lhs_contracting_dimensions:[int64] rhs_contracting_dimensions:[int64]
        precision_config:[uint32]""",
    "StablehloDynamicSliceOptions": "slice_sizes:[int64]",
    "StablehloGatherOptions": """offset_dims:[int64] collapsed_slice_dims:[int64]
        start_index_map:[int64] index_vector_dim:int64 slice_sizes:[int64]
        indices_are_sorted:bool""",
    "StablehloIotaOptions": "iota_dimension:int64",
    "StablehloPadOptions": """edge_padding_low:[int64] edge_padding_high:[int64]
        interior_padding:[int64]""",
    "StablehloReduceOptions": "dimensions:[int64] body_subgraph_index",
    "StablehloReduceWindowOptions": """window_dimensions:[int64] window_strides:[int64]
        base_dilations:[int64] window_dilations:[int64] padding:[int64] body_subgraph_index""",
    "StablehloRngBitGeneratorOptions": "algorithm:RngAlgorithm",
    "StablehloScatterOptions": """indices_are_sorted:bool update_window_dims:[int64]
        inserted_window_dims:[int64] scatter_dims_to_operand_dims:[int64] index_vector_dim:int64
        unique_indices:bool update_computation_subgraph_index""",
    "StablehloSliceOptions": "start_indices:[int64] limit_indices:[int64] strides:[int64]",
    "StablehloSortOptions": "dimension:int64 is_stable:bool comparator_subgraph_index",
    "StablehloTransposeOptions": "permutation:[int64]",
    "StablehloWhileOptions": "cond_subgraph_index body_subgraph_index",
}


def _in_circle(table: str, **replacements: str) -> str:
    """TFLite's table, with other declarations in the slots of these fields."""
    declarations = _STRUCTURE[table].split()
    return " ".join(replacements.get(each.partition(":")[0], each) for each in declarations)


_CIRCLE = {
    "CircleModel": _in_circle("Model", subgraphs="subgraphs:[CircleSubGraph]"),
    "CircleSubGraph": _in_circle(
        "SubGraph",
        tensors="tensors:[CircleTensor]",
        operators="operators:[CircleOperator]",
        debug_metadata_index="data_format:int8",
    ),
    "CircleTensor": _in_circle(
        "Tensor",
        type="type:CircleTensorType",
        quantization="quantization:CircleQuantizationParameters",
        external_buffer="compression_type:int8",
    ),
    "CircleQuantizationParameters": _in_circle("QuantizationParameters"),
    "CircleOperator": _in_circle(
        "Operator", builtin_options_type="builtin_options_type:CircleBuiltinOptions"
    ),
    "InstanceNormOptions": f"epsilon:float32 {_ACTIVATION}",
    "RmsNormOptions": "epsilon:float32",
}

TABLES = {
    **_STRUCTURE,
    **_MICRO_COMPRESSION,
    **_METADATA,
    **_BUNDLE,
    **_OPTIONS,
    **_STABLEHLO_OPTIONS,
    **_CIRCLE,
}


@functools.cache
def fields(table: str) -> dict[str, Field]:
    found = {}
    for slot, text in enumerate(TABLES.get(table, "").split()):
        name, _, declaration = text.partition(":")
        kind, _, default = declaration.partition("=")
        found[name] = Field(slot, kind or "int32", int(default or 0))
    return found


OPERATOR_NAMES = members.OPERATORS
_CIRCLE_OPTIONS = {250: "RmsNormOptions", 254: "InstanceNormOptions"}
OPTIONS_UNIONS = {
    "builtin_options": {**members.OPTIONS, **_CIRCLE_OPTIONS},
    "builtin_options_2": members.OPTIONS_2,
}
