/* Knowing a model by its content. A handle is a row of the library's own table. */

/* CRC-32 as zlib has it, eight bytes at a time. */
enum { STRIDE = 8 };
static const uint32_t POLYNOMIAL = 0xEDB88320;

struct identity {
  uint64_t bytes;
  uint32_t checksum;
  /* What a byte adds when 0 to 7 others follow it. */
  uint32_t effects[STRIDE][256];
};

static void start_identity(struct identity *identity) {
  identity->bytes = identity->checksum = 0;
  for (int byte = 0; byte < 256; byte++) {
    uint32_t effect = byte;
    for (int following = 0; following < STRIDE; following++) {
      for (int bit = 0; bit < 8; bit++) effect = effect >> 1 ^ (effect & 1 ? POLYNOMIAL : 0);
      identity->effects[following][byte] = effect;
    }
  }
}

static void extend_identity(struct identity *identity, const uint8_t *content, size_t bytes) {
  uint32_t (*effects)[256] = identity->effects;
  uint32_t sum = ~identity->checksum;
  identity->bytes += bytes;
  for (; bytes >= STRIDE; content += STRIDE, bytes -= STRIDE)
    sum = effects[7][content[0] ^ (sum & 255)] ^ effects[6][content[1] ^ (sum >> 8 & 255)] ^
          effects[5][content[2] ^ (sum >> 16 & 255)] ^ effects[4][content[3] ^ sum >> 24] ^
          effects[3][content[4]] ^ effects[2][content[5]] ^ effects[1][content[6]] ^
          effects[0][content[7]];
  for (; bytes; content++, bytes--) sum = effects[0][*content ^ (sum & 255)] ^ sum >> 8;
  identity->checksum = ~sum;
}

static TfLiteModel *find_model(const struct identity *identity, const char *path,
                               struct reporter reporter) {
  for (const TfLiteModel *model = models; model < models + MODEL_COUNT; model++)
    if (model->file_bytes == identity->bytes && model->file_checksum == identity->checksum)
      return (TfLiteModel *)model;
  struct message message = {0};
  append(&message, "this model was not compiled into the library");
  append_command(&message, path, NULL);
  report(reporter, message.text);
  return NULL;
}

TfLiteModel *TfLiteModelCreateWithErrorReporter(const void *content, size_t bytes,
                                                TfLiteReporter *function, void *user_data) {
  struct identity identity;
  start_identity(&identity);
  if (content) extend_identity(&identity, content, bytes);
  return find_model(&identity, "MODEL.tflite", (struct reporter){function, user_data});
}

TfLiteModel *TfLiteModelCreate(const void *content, size_t bytes) {
  return TfLiteModelCreateWithErrorReporter(content, bytes, NULL, NULL);
}

/* Reading stops behind the largest model, so that an endless file is refused too. */
static bool identify_file(struct identity *identity, const char *path) {
  uint64_t most_bytes = 0;
  for (int i = 0; i < MODEL_COUNT; i++)
    if (models[i].file_bytes > most_bytes) most_bytes = models[i].file_bytes;
  FILE *file = fopen(path, "rbe");
  if (!file) return false;
  uint8_t block[16384];
  size_t bytes;
  start_identity(identity);
  while (identity->bytes <= most_bytes && (bytes = fread(block, 1, sizeof block, file)))
    extend_identity(identity, block, bytes);
  bool is_read = !ferror(file);
  fclose(file);
  return is_read;
}

TfLiteModel *TfLiteModelCreateFromFileWithErrorReporter(const char *path, TfLiteReporter *function,
                                                        void *user_data) {
  struct reporter reporter = {function, user_data};
  struct identity identity;
  if (!path) path = "";
  if (identify_file(&identity, path)) return find_model(&identity, path, reporter);
  const char *cause = strerror(errno);
  struct message message = {0};
  append(&message, "Could not open '");
  append(&message, path);
  append(&message, "': ");
  append(&message, cause);
  report(reporter, message.text);
  return NULL;
}

TfLiteModel *TfLiteModelCreateFromFile(const char *path) {
  return TfLiteModelCreateFromFileWithErrorReporter(path, NULL, NULL);
}

void TfLiteModelDelete(TfLiteModel *model) {}

/* The release of TensorFlow Lite whose API this follows. */
const char *TfLiteVersion(void) { return "2.17.0"; }

const char *TfLiteExtensionApisVersion(void) { return TfLiteVersion(); }

int TfLiteSchemaVersion(void) { return 3; }
