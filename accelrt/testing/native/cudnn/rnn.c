/* LSTM and GRU. The weight space is in an order of its own, so a caller has to ask where things go. */
#include <math.h>

#include "dnn.h"

enum { WORKSPACE_BYTES = 4096 };

typedef struct {
    cudnnRNNAlgo_t algorithm;
    cudnnDataType_t dtype;
    cudnnMathType_t math;
    int gates, directions, input, hidden, layers, built_for;
    bool biases, padded;
} rnn;

typedef struct {
    cudnnRNNDataLayout_t layout;
    int steps, batch, width;
    bool ragged, filled;
    long length_sum;
} sequences;

typedef struct {
    rnn network;
    sequences data;
    const int32_t *lengths;
    const void *x, *weights, *workspace, *first[2];
    void *y, *last[2];
    size_t weights_size;
} job;

DESCRIPTOR(RNN, rnn)
DESCRIPTOR(RNNData, sequences)

cudnnStatus_t cudnnSetRNNDescriptor_v8(cudnnRNNDescriptor_t handle, cudnnRNNAlgo_t algorithm, cudnnRNNMode_t cell,
                                       cudnnRNNBiasMode_t biases, cudnnDirectionMode_t directions,
                                       cudnnRNNInputMode_t input_mode, cudnnDataType_t dtype, cudnnDataType_t compute,
                                       cudnnMathType_t math, int32_t input, int32_t hidden, int32_t projection,
                                       int32_t layers, cudnnDropoutDescriptor_t dropout, uint32_t flags) {
    DNN_CALL();
    GET(rnn, found, handle);
    REQUIRE(input > 0 && hidden > 0 && layers > 0);
    if (projection != hidden || dropout || (cell != CUDNN_LSTM && cell != CUDNN_GRU)) return CUDNN_STATUS_NOT_SUPPORTED;
    if (algorithm != CUDNN_RNN_ALGO_STANDARD && biases != CUDNN_RNN_DOUBLE_BIAS) return CUDNN_STATUS_NOT_SUPPORTED;
    *found = (rnn){algorithm,
                   dtype,
                   math,
                   cell == CUDNN_LSTM ? 4 : 3,
                   directions + 1,
                   input,
                   hidden,
                   layers,
                   0,
                   biases == CUDNN_RNN_DOUBLE_BIAS,
                   flags & CUDNN_RNN_PADDED_IO_ENABLED};
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetRNNDataDescriptor(cudnnRNNDataDescriptor_t handle, cudnnDataType_t dtype,
                                        cudnnRNNDataLayout_t layout, int steps, int batch, int width,
                                        const int *lengths, void *padding) {
    DNN_CALL();
    GET(sequences, found, handle);
    *found = (sequences){layout, steps, batch, width, false, padding != NULL, 0};
    for (int index = 0; index < batch; index++) {
        REQUIRE(lengths[index] >= 0 && lengths[index] <= steps);
        found->ragged |= lengths[index] != steps, found->length_sum += lengths[index];
    }
    return CUDNN_STATUS_SUCCESS;
}

static size_t columns_of(const rnn *network, int pseudo_layer, int matrix) {
    if (matrix >= network->gates) return network->hidden;
    return pseudo_layer < network->directions ? network->input : network->hidden * network->directions;
}

/* In elements. Each matrix is followed by its bias. */
static size_t place_of(const rnn *network, int pseudo_layer, int matrix) {
    size_t place = 0;
    for (int index = 0; index < pseudo_layer * 2 * network->gates + matrix; index++)
        place += network->hidden *
                 (columns_of(network, index / (2 * network->gates), index % (2 * network->gates)) + network->biases);
    return place;
}

static size_t weight_count(const rnn *network) { return place_of(network, network->layers * network->directions, 0); }

cudnnStatus_t cudnnGetRNNWeightSpaceSize(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn_handle, size_t *size) {
    DNN_CALL();
    GET(rnn, network, rnn_handle);
    *size = weight_count(network) * sim_itemsize(type_of(network->dtype));
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetRNNWeightParams(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn_handle, int32_t pseudo_layer,
                                      size_t size, const void *weights, int32_t matrix_id,
                                      cudnnTensorDescriptor_t matrix_tensor, void **matrix,
                                      cudnnTensorDescriptor_t bias_tensor, void **bias) {
    DNN_CALL();
    GET(rnn, network, rnn_handle);
    GET(tensor, of_matrix, matrix_tensor);
    GET(tensor, of_bias, bias_tensor);
    REQUIRE(pseudo_layer < network->layers * network->directions && matrix_id < 2 * network->gates);
    size_t itemsize = sim_itemsize(type_of(network->dtype));
    *of_matrix = (tensor){network->dtype, 3, {1, network->hidden, columns_of(network, pseudo_layer, matrix_id), 1}};
    *of_bias = (tensor){network->dtype, network->biases ? 3 : 0, {1, network->hidden, 1, 1}};
    *matrix = (char *)weights + place_of(network, pseudo_layer, matrix_id) * itemsize;
    *bias = network->biases ? (char *)*matrix + count_of(of_matrix) * itemsize : NULL;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetRNNTempSpaceSizes(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn_handle, cudnnForwardMode_t mode,
                                        cudnnRNNDataDescriptor_t x_data, size_t *workspace_size, size_t *reserve_size) {
    DNN_CALL();
    *workspace_size = WORKSPACE_BYTES, *reserve_size = 0;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBuildRNNDynamic(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn_handle, int batch) {
    DNN_CALL();
    GET(rnn, network, rnn_handle);
    network->built_for = batch;
    return CUDNN_STATUS_SUCCESS;
}

static double sigmoid(double value) { return activate(CUDNN_ACTIVATION_SIGMOID, value); }

static void advance(const rnn *network, int pseudo_layer, const double *weights, const double *x, double *h,
                    double *c) {
    size_t hidden = network->hidden;
    double *sums = calloc(2 * network->gates * hidden, sizeof(double));
    for (int matrix = 0; matrix < 2 * network->gates; matrix++) {
        size_t columns = columns_of(network, pseudo_layer, matrix);
        const double *values = weights + place_of(network, pseudo_layer, matrix);
        if (network->biases) memcpy(sums + matrix * hidden, values + hidden * columns, hidden * sizeof(double));
        sim_multiply_add(hidden, 1, columns, values, matrix < network->gates ? x : h, sums + matrix * hidden);
    }
    for (size_t unit = 0; unit < hidden; unit++) {
        const double *in = sums + unit, *back = in + network->gates * hidden;
        double first = sigmoid(in[0] + back[0]), second = sigmoid(in[hidden] + back[hidden]);
        if (network->gates == 3) {
            h[unit] = (1 - second) * tanh(in[2 * hidden] + first * back[2 * hidden]) + second * h[unit];
        } else {
            c[unit] = second * c[unit] + first * tanh(in[2 * hidden] + back[2 * hidden]);
            h[unit] = sigmoid(in[3 * hidden] + back[3 * hidden]) * tanh(c[unit]);
        }
    }
    free(sums);
}

/* Returns the layer's output, and frees its input. */
static double *run_layer(const job *pass, int layer, const double *weights, const int32_t *lengths, double *x,
                         double *state[2]) {
    const rnn *network = &pass->network;
    size_t steps = pass->data.steps, batch = pass->data.batch, hidden = network->hidden,
           width = hidden * network->directions;
    double *y = calloc(steps * batch * width, sizeof(double));
    for (int direction = 0; direction < network->directions; direction++)
        for (size_t sequence = 0; sequence < batch; sequence++) {
            int pseudo_layer = layer * network->directions + direction;
            size_t at = (pseudo_layer * batch + sequence) * hidden;
            for (int turn = 0; turn < lengths[sequence]; turn++) {
                size_t step = direction ? lengths[sequence] - 1 - turn : turn;
                size_t row = pass->data.layout == CUDNN_RNN_DATA_LAYOUT_BATCH_MAJOR_UNPACKED ? sequence * steps + step
                                                                                             : step * batch + sequence;
                advance(network, pseudo_layer, weights, x + row * columns_of(network, pseudo_layer, 0), state[0] + at,
                        state[1] + at);
                memcpy(y + row * width + direction * hidden, state[0] + at, hidden * sizeof(double));
            }
        }
    free(x);
    return y;
}

static CUresult run_rnn(const void *payload) {
    const job *pass = payload;
    const rnn *network = &pass->network;
    sim_type type = type_of(network->dtype);
    bool tf32 = uses_tf32(network->dtype, network->math);
    tensor of_state = {
        network->dtype, 3, {network->layers * network->directions, pass->data.batch, network->hidden, 1}};
    tensor of_y = {network->dtype, 3, {pass->data.steps, pass->data.batch, network->hidden * network->directions, 1}};
    const int32_t *lengths = sim_device_bytes(pass->lengths, pass->data.batch * sizeof(int32_t));
    double *weights = sim_load(pass->weights, type, weight_count(network), tf32), *state[2];
    double *values = sim_load(pass->x, type, (size_t)pass->data.steps * pass->data.batch * network->input, tf32);
    for (int part = 0; part < 2; part++)
        state[part] = pass->first[part] ? sim_load(pass->first[part], type, count_of(&of_state), false)
                                        : calloc(count_of(&of_state), sizeof(double));
    long length_sum = 0;
    for (int sequence = 0; lengths && sequence < pass->data.batch; sequence++) length_sum += lengths[sequence];
    bool valid =
        lengths && weights && values && state[0] && state[1] && sim_use_workspace(pass->workspace, WORKSPACE_BYTES);
    if (valid && length_sum != pass->data.length_sum)
        valid = sim_violation(0, "the lengths on the device are not the descriptor's");
    for (int layer = 0; valid && layer < network->layers; layer++)
        values = run_layer(pass, layer, weights, lengths, values, state);
    free(weights);
    if (!valid) return free(values), free(state[0]), free(state[1]), CUDA_ERROR_ILLEGAL_ADDRESS;
    CUresult result = blend_into(pass->y, &of_y, values, 1, 0);
    for (int part = 0; part < 2; part++) {
        if (!pass->last[part]) free(state[part]);
        else if (blend_into(pass->last[part], &of_state, state[part], 1, 0)) result = CUDA_ERROR_ILLEGAL_ADDRESS;
    }
    return result;
}

cudnnStatus_t cudnnRNNForward(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn_handle, cudnnForwardMode_t mode,
                              const int32_t *device_lengths, cudnnRNNDataDescriptor_t x_data, const void *x,
                              cudnnRNNDataDescriptor_t y_data, void *y, cudnnTensorDescriptor_t h_tensor,
                              const void *hx, void *hy, cudnnTensorDescriptor_t c_tensor, const void *cx, void *cy,
                              size_t weights_size, const void *weights, size_t workspace_size, void *workspace,
                              size_t reserve_size, void *reserve) {
    DNN_CALL();
    GET(dnn, found, handle);
    GET(rnn, network, rnn_handle);
    GET(sequences, in, x_data);
    GET(sequences, out, y_data);
    GET(tensor, state, h_tensor);
    bool packed = in->layout == CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED;
    REQUIRE(in->width == network->input && out->width == network->hidden * network->directions &&
            in->layout == out->layout);
    REQUIRE(state->shape[0] == network->layers * network->directions && state->shape[1] == in->batch &&
            state->shape[2] == network->hidden);
    REQUIRE((packed || network->padded) && workspace_size >= WORKSPACE_BYTES && (out->filled || !out->ragged));
    REQUIRE(network->algorithm == CUDNN_RNN_ALGO_STANDARD || network->built_for == in->batch);
    if (in->ragged && (packed || network->algorithm != CUDNN_RNN_ALGO_STANDARD)) return CUDNN_STATUS_NOT_SUPPORTED;
    job pass = {*network, *in, device_lengths, x, weights, workspace, {hx, cx}, y, {hy, cy}, weights_size};
    size_t itemsize = sim_itemsize(type_of(network->dtype)), rows = (size_t)in->steps * in->batch;
    sim_access accesses[] = {
        sim_span(SIM_READS, device_lengths, in->batch * sizeof *device_lengths),
        sim_span(SIM_READS, weights, weight_count(network) * itemsize),
        sim_span(SIM_READS, x, rows * in->width * itemsize),
        access_to(hx, state, SIM_READS),
        access_to(cx, state, SIM_READS),
        sim_span(SIM_WRITES, y, rows * out->width * itemsize),
        access_to(hy, state, SIM_WRITES),
        access_to(cy, state, SIM_WRITES),
        sim_span(SIM_WRITES, workspace, workspace_size),
    };
    return enqueue(found, (sim_job){run_rnn, &pass, sizeof pass, accesses, SIM_COUNT(accesses)});
}
