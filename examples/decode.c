/* Prints a language model's greedy reply, as token ids, to the prompt on standard input.
 *
 * The model is compiled with --signatures all --carry auto. One signature takes the whole prompt
 * into the cache, and "decode" takes one token and gives the next one's logits.
 *
 * usage: decode PREFILL_KEY TOKEN_COUNT [LOGITS_FILE] < PROMPT
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

static _Alignas(MODEL_WORKSPACE_ALIGNMENT) char workspace[MODEL_WORKSPACE_BYTES];

static void require(int holds, const char *problem) {
  if (holds) return;
  fprintf(stderr, "%s\n", problem);
  exit(1);
}

static const model_signature_info *describe(int signature) {
  const model_signature_info *info = model_describe_signature(signature);
  require(info && info->input_count == 2, "no such signature takes only tokens and positions");
  return info;
}

static void run(int signature, int *tokens, int *positions, float *logits) {
  int are_tokens_first = !strcmp(describe(signature)->inputs[0].alias, "tokens");
  void *inputs[] = {are_tokens_first ? tokens : positions, are_tokens_first ? positions : tokens};
  void *outputs[] = {logits};
  int status = model_run_signature(signature, inputs, NULL, outputs, NULL, workspace);
  require(status == 0, model_error(status));
}

/* Gives the prompt's last token and its position, from which decoding starts. */
static void prefill(int signature, int *token, int *position) {
  require(describe(signature)->output_count == 0, "the prefill must only fill the cache");
  int room = describe(signature)->inputs[0].bytes / sizeof(int), length = 0;
  int tokens[room], positions[room];
  for (int i = 0; i < room; i++) tokens[i] = 0, positions[i] = i;
  while (length < room && scanf("%d", &tokens[length]) == 1) length++;
  require(length > 0, "the prompt is empty");
  run(signature, tokens, positions, NULL);
  *token = tokens[length - 1];
  *position = length - 1;
}

int main(int count, char **arguments) {
  require(count == 3 || count == 4, "usage: decode PREFILL_KEY TOKEN_COUNT [LOGITS_FILE]");
  int status = model_init(workspace);
  require(status == 0, model_error(status));
  int token, position;
  prefill(model_find_signature(arguments[1]), &token, &position);

  int decode = model_find_signature("decode");
  require(describe(decode)->output_count == 1, "decode must give only logits");
  int vocabulary = describe(decode)->outputs[0].bytes / sizeof(float);
  float *logits = malloc(vocabulary * sizeof(float));
  FILE *file = fopen(count == 4 ? arguments[3] : "/dev/null", "wb");
  require(logits && file, "cannot keep the logits");
  for (int left = atoi(arguments[2]); left > 0; left--, position++) {
    run(decode, &token, &position, logits);
    fwrite(logits, sizeof(float), vocabulary, file);
    token = 0;
    for (int i = 1; i < vocabulary; i++)
      if (logits[i] > logits[token]) token = i;
    printf("%d\n", token);
  }
  free(logits);
  return fclose(file) != 0;
}
