/* Finding, reading, writing and resetting one state. */

static int is_state(int index) { return index >= 0 && index < MODEL_STATE_COUNT; }

static int check_access(int index, const void *workspace) {
  if (!is_aligned(workspace)) return WRONG_WORKSPACE;
  return is_state(index) ? 0 : MODEL_NO_SUCH_STATE;
}

int model_find_state(const char *name) {
  for (int i = 0; name && i < MODEL_STATE_COUNT; i++)
    if (is_same_text(states[i].info.name, name)) return i;
  for (int i = 0; name && i < MODEL_STATE_COUNT; i++)
    if (is_same_text(states[i].info.alias, name)) return i;
  return MODEL_NO_SUCH_STATE;
}

const model_tensor_info *model_describe_state(int index) {
  return is_state(index) ? &states[index].info : 0;
}

int model_read_state(int index, void *values, const void *workspace) {
  int status = check_access(index, workspace);
  if (status) return status;
  COPY(values, (const char *)workspace + states[index].offset, states[index].info.bytes);
  return 0;
}

int model_write_state(int index, const void *values, void *workspace) {
  int status = check_access(index, workspace);
  if (status) return status;
  COPY((char *)workspace + states[index].offset, values, states[index].info.bytes);
  if (HISTORY_BYTES) ((char *)workspace)[MARKS_OFFSET + index] = 1;
  return 0;
}

int model_reset_state(int index, void *workspace) {
  int status = check_access(index, workspace);
  if (status) return status;
  states[index].reset(workspace);
  return 0;
}
