"""Weights that are sparse, quantized in blocks, or in another file."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from support import F32, RandomModel


def _level(size=0, segments=None, indices=None):
    level = schema.DimensionMetadataT()
    level.denseSize = size
    if segments is not None:
        level.format = schema.DimensionType.SPARSE_CSR
        level.arraySegmentsType = level.arrayIndicesType = schema.SparseIndexVector.Int32Vector
        level.arraySegments = schema.Int32VectorT(values=segments)
        level.arrayIndices = schema.Int32VectorT(values=indices)
    return level


def sparse_matrix(m, rows, columns, block=1, dtype=F32, q="auto", bounds=None):
    """About half of the runs of `block` values in each row are stored."""
    kept = m.rng.random((rows, columns // block)) < 0.5
    segments = [0, *kept.sum(1).cumsum()]
    levels = [_level(rows), _level(0, segments, list(np.nonzero(kept)[1]))]
    sparsity = schema.SparsityParametersT()
    if block > 1:
        levels.append(_level(block))
        sparsity.blockMap = [1]
    sparsity.dimMetadata = levels
    sparsity.traversalOrder = list(range(len(levels)))
    weights = m.c((kept.sum() * block,), dtype, q, bounds)
    m.graph.tensors[weights].shape = [rows, columns]
    m.graph.tensors[weights].sparsity = sparsity
    return weights


def set_details(m, tensor, member, details):
    parameters = m.graph.tensors[tensor].quantization = schema.QuantizationParametersT()
    parameters.detailsType = getattr(schema.QuantizationDetails, member)
    parameters.details = details


def blockwise(m, shape, dtype, blocks, zeros=None, scale_type="float16", scale=0.05, given=False):
    """`blocks` is a block_size or a block_shape.

    `zeros` is one zero point for all blocks, or the bounds of one for each. With `given`, the
    weights are an input of the model.
    """
    details = schema.BlockwiseQuantizationT()
    if isinstance(blocks, int):
        details.blockSize = blocks
        blocks = (1, blocks)
    else:
        details.blockShape = list(blocks)
    grid = tuple(np.ceil(np.divide(shape, blocks)).astype(int))
    weights = (m.x if given else m.c)(shape, dtype, None)
    details.scales = m.c(grid, scale_type, bounds=(scale / 5, scale))
    if zeros is None:
        details.zeroPoints = -1
    elif isinstance(zeros, tuple):
        details.zeroPoints = m.c(grid, "int32", bounds=zeros)
    else:
        details.zeroPoints = m.constant(np.full([1] * len(shape), zeros), F32)
    set_details(m, weights, "BlockwiseQuantization", details)
    return weights


EXTERNAL_WEIGHTS = np.arange(8, dtype=F32)
EXTERNAL_OFFSET = 64


def adding(name, **changes):
    """A model that adds the weights at EXTERNAL_OFFSET in the file `name` to its input."""
    m = RandomModel()
    weights = m.tensor(F32, EXTERNAL_WEIGHTS.shape)
    m.graph.tensors[weights].externalBuffer = 7
    fields = {"id": 7, "offset": EXTERNAL_OFFSET, "length": EXTERNAL_WEIGHTS.nbytes, **changes}
    m.model.externalBuffers = [schema.ExternalBufferT(**fields)]
    m.model.externalBufferGroups = [schema.ExternalBufferGroupT(name)]
    return m.output(m.op("ADD", [m.x(EXTERNAL_WEIGHTS.shape), weights])).content()
