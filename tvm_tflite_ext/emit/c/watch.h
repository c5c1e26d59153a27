/* How a WHILE learns that the caller wants the run to stop. */

static const double SECONDS_BETWEEN_QUESTIONS = 0.1;
/* A turn of a loop can take less time than reading the clock. */
static const double QUICK_SECONDS = 100e-6;
enum { MOST_TURNS_BETWEEN_LOOKS = 32 };

struct watch {
  int (*stop)(void *context);
  void *context;
  int is_stopped;
  /* The clock is read once in `stride` turns. */
  int stride, turns;
  double last_look, last_question;
};

static void look_at_clock(struct watch *watch) {
  double now = seconds_now();
  if (!watch->stride) watch->last_question = now;
  if (now - watch->last_look > QUICK_SECONDS || !watch->stride)
    watch->stride = 1;
  else if (watch->stride < MOST_TURNS_BETWEEN_LOOKS)
    watch->stride *= 2;
  watch->turns = 0;
  watch->last_look = now;
  if (now - watch->last_question < SECONDS_BETWEEN_QUESTIONS) return;
  watch->last_question = now;
  watch->is_stopped = watch->stop(watch->context) != 0;
}

/* Once true it stays so, which ends the enclosing and the later loops too. */
static inline int is_stopped(struct watch *watch) {
  if (!watch->is_stopped && ++watch->turns >= watch->stride) look_at_clock(watch);
  return watch->is_stopped;
}
