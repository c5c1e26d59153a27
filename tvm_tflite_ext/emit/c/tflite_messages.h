/* Messages, and the command that would add a model or a size to the library. */

enum { LONGEST_MESSAGE = 8192 };

/* What does not fit is left out. */
struct message {
  size_t length;
  char text[LONGEST_MESSAGE];
};

static void append(struct message *message, const char *text) {
  for (; *text && message->length + 1 < LONGEST_MESSAGE; text++) {
    bool is_control = (unsigned char)*text < ' ' || *text == '\177';
    message->text[message->length++] = is_control ? '?' : *text;
  }
}

static void append_number(struct message *message, int number) {
  char digits[sizeof "-2147483648"];
  snprintf(digits, sizeof digits, "%d", number);
  append(message, digits);
}

/* For text that stands between a shell's single quotes. */
static void append_quoted(struct message *message, const char *text) {
  for (; *text; text++) append(message, *text == '\'' ? "'\\''" : (char[]){*text, 0});
}

static void append_range(struct message *message, int rank, const int *smallest,
                         const int *largest) {
  append(message, "[");
  for (int axis = 0; axis < rank; axis++) {
    if (axis) append(message, ",");
    append_number(message, smallest[axis]);
    if (smallest[axis] == largest[axis]) continue;
    append(message, "..");
    append_number(message, largest[axis]);
  }
  append(message, "]");
}

/* `inputs` are the signature's tensors in the interpreter at fault, or else NULL. */
static void append_shapes(struct message *shapes, const struct side_facts *facts,
                          const TfLiteTensor *inputs) {
  for (int i = 0; i < facts->count; i++) {
    const TfLiteTensor *refused = inputs && inputs[i].was_refused ? &inputs[i] : NULL;
    if (!refused && !facts->tensors[i].flag_shape) continue;
    if (shapes->length) append(shapes, " ");
    append(shapes, facts->tensors[i].flag_name);
    append(shapes, ":");
    if (refused)
      append_range(shapes, refused->largest_wanted.rank, refused->smallest_wanted.sizes,
                   refused->largest_wanted.sizes);
    else
      append(shapes, facts->tensors[i].flag_shape);
  }
}

/* The library's own command, with a further model or with the sizes that were refused. */
static void append_command(struct message *message, const char *further_model,
                           const TfLiteInterpreter *refusing) {
  append(message, "; to add it, run: " COMMAND_START);
  if (further_model) {
    append(message, " '");
    append_quoted(message, further_model);
    append(message, "'");
  }
  append(message, " " COMMAND_END);

  struct message shapes = {0};
  for (const TfLiteModel *model = models; model < models + MODEL_COUNT; model++) {
    bool is_refusing = refusing && refusing->model == model;
    for (int i = 0; i < model->signature_count; i++) {
      const TfLiteTensor *inputs = is_refusing ? refusing->runners[i].inputs.tensors : NULL;
      append_shapes(&shapes, &model->signatures[i].inputs, inputs);
    }
  }
  if (!shapes.length) return;
  append(message, " --input-shapes '");
  append_quoted(message, shapes.text);
  append(message, "'");
}

static void call_reporter(struct reporter reporter, const char *format, ...) {
  va_list none;
  va_start(none, format);
  reporter.function(reporter.user_data, format, none);
  va_end(none);
}

/* A reporter gets the whole text as its format, since some bindings do not fill in arguments. */
static TfLiteStatus report(struct reporter reporter, const char *text) {
  if (!reporter.function) {
    fprintf(stderr, "ERROR: %s\n", text);
    return kTfLiteError;
  }
  struct message format = {0};
  for (; *text && format.length + 2 < LONGEST_MESSAGE; text++)
    append(&format, *text == '%' ? "%%" : (char[]){*text, 0});
  call_reporter(reporter, format.text);
  return kTfLiteError;
}
