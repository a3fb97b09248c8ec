// The kernels of gpt2.py. `*position` is that of the first token of a pass. It lives on the device, so that one
// captured graph serves every step.

// The kernels that reduce a row give it one warp.
__device__ float warp_sum(float value) {
    for (int distance = warpSize / 2; distance; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
    return value;
}

__device__ float warp_max(float value) {
    for (int distance = warpSize / 2; distance; distance /= 2)
        value = fmaxf(value, __shfl_xor_sync(~0u, value, distance));
    return value;
}

// One block for each token.
extern "C" __global__ void embed(float* x, const int* tokens, const int* position, const float* words,
                                 const float* places, int width) {
    int place = *position + blockIdx.x;
    for (int i = threadIdx.x; i < width; i += blockDim.x)
        x[blockIdx.x * width + i] = words[(long long)tokens[place] * width + i] + places[place * width + i];
}

// One warp for each token.
extern "C" __global__ void layer_norm(float* out, const float* x, const float* gain, const float* bias, int width,
                                      float epsilon) {
    x += blockIdx.x * width, out += blockIdx.x * width;
    float sum = 0, squares = 0;
    for (int i = threadIdx.x; i < width; i += warpSize) sum += x[i];
    float mean = warp_sum(sum) / width;
    for (int i = threadIdx.x; i < width; i += warpSize) squares += (x[i] - mean) * (x[i] - mean);
    float scale = rsqrtf(warp_sum(squares) / width + epsilon);
    for (int i = threadIdx.x; i < width; i += warpSize) out[i] = (x[i] - mean) * scale * gain[i] + bias[i];
}

// One block for each token. A row of `qkv` is a query, a key and a value, and a row of the cache is the last two.
extern "C" __global__ void append(float* cache, const float* qkv, const int* position, int width) {
    for (int i = threadIdx.x; i < 2 * width; i += blockDim.x)
        cache[(*position + blockIdx.x) * 2 * width + i] = qkv[blockIdx.x * 3 * width + width + i];
}

// One warp for each token (x) and head (y). A token gives no weight to the places after its own.
extern "C" __global__ void causal_softmax(float* scores, const int* position, int places) {
    float* row = scores + (blockIdx.y * gridDim.x + blockIdx.x) * places;
    int seen = *position + blockIdx.x + 1;
    float greatest = row[0], sum = 0;
    for (int i = threadIdx.x; i < seen; i += warpSize) greatest = fmaxf(greatest, row[i]);
    greatest = warp_max(greatest);
    for (int i = threadIdx.x; i < seen; i += warpSize) sum += expf(row[i] - greatest);
    sum = warp_sum(sum);
    for (int i = threadIdx.x; i < places; i += warpSize) row[i] = i < seen ? expf(row[i] - greatest) / sum : 0;
}

// One block, of a power of two threads. It moves on by the `count` tokens of the pass, and puts the likeliest next.
extern "C" __global__ void choose(int* tokens, int* position, const float* logits, int vocabulary, int count) {
    extern __shared__ int best[];
    auto likelier = [&](int a, int b) { return logits[b] > logits[a] || (logits[b] == logits[a] && b < a) ? b : a; };
    int mine = 0;
    for (int word = threadIdx.x; word < vocabulary; word += blockDim.x) mine = likelier(mine, word);
    best[threadIdx.x] = mine;
    for (int half = blockDim.x / 2; half; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) best[threadIdx.x] = likelier(best[threadIdx.x], best[threadIdx.x + half]);
    }
    if (threadIdx.x == 0) tokens[*position += count] = best[0];
}
