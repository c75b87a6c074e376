// The for statement and its `loop` variable.
#include "text/jinja/interpreter.h"

// A loop's condition may read what its body sets, so items are tested no sooner than something needs them.
struct Loop {
    const Node *statement;
    Scope *scope; // around the statement
    Value sequence;
    size_t tested; // items of the sequence
    size_t *kept;  // the positions of those that passed; NULL without a condition
    size_t kept_count;
    size_t turn;
};

static bool passes(Runtime *run, const Loop *loop, size_t position) {
    const Arena mark = run->arena;
    Scope *scope = scope_new(run, loop->scope);
    scope_assign(run, scope, loop->statement->target, value_at(loop->sequence, position));
    const bool passed = value_truth(node_evaluate(run, scope, loop->statement->condition));
    arena_rewind(&run->arena, mark);
    return passed;
}

static bool has_turn(Runtime *run, Loop *loop, size_t turn) {
    while (loop->kept && loop->kept_count <= turn && loop->tested < value_count(loop->sequence)) {
        const size_t position = loop->tested++;
        if (passes(run, loop, position))
            loop->kept[loop->kept_count++] = position;
    }
    return turn < loop->kept_count;
}

static size_t turn_count(Runtime *run, Loop *loop) {
    has_turn(run, loop, SIZE_MAX);
    return loop->kept_count;
}

static Value item_of_turn(const Loop *loop, size_t turn) {
    return value_at(loop->sequence, loop->kept ? loop->kept[turn] : turn);
}

static Loop *loop_new(Runtime *run, Scope *scope, const Node *statement) {
    const Value sequence = value_sequence(run, node_evaluate(run, scope, statement->subject));
    Loop *loop = RUNTIME_NEW(run, Loop);
    *loop = (Loop){.statement = statement, .scope = scope, .sequence = sequence};
    if (statement->condition)
        loop->kept = runtime_allocate(run, value_count(sequence), sizeof *loop->kept);
    else
        loop->kept_count = value_count(sequence);
    return loop;
}

// A turn's values are freed with it, so that memory follows the longest message and not the whole conversation.
static Flow run_turn(Runtime *run, Loop *loop) {
    const Arena mark = run->arena;
    run->line = loop->statement->line;
    runtime_spend(run, 4);
    Scope *scope = scope_new(run, loop->scope);
    dict_set(run, &scope->variables, value_string(text_of("loop")), (Value){.kind = VALUE_LOOP, .loop = loop});
    scope_assign(run, scope, loop->statement->target, item_of_turn(loop, loop->turn));
    const Flow flow = node_execute(run, scope, loop->statement->body);
    arena_rewind(&run->arena, mark);
    return flow;
}

Flow loop_execute(Runtime *run, Scope *scope, const Node *statement) {
    Loop *loop = loop_new(run, scope, statement);
    bool completed_a_turn = false; // as in jinja2, a turn that is cut short does not keep `else` from running
    Flow flow = FLOW_NORMAL;
    for (size_t turn = 0; flow != FLOW_BREAK && has_turn(run, loop, turn); turn++) {
        loop->turn = turn;
        flow = run_turn(run, loop);
        completed_a_turn |= flow == FLOW_NORMAL;
    }
    return completed_a_turn ? FLOW_NORMAL : node_execute(run, scope_new(run, scope), statement->otherwise);
}

Value loop_attribute(Runtime *run, Loop *loop, Text name) {
    const size_t turn = loop->turn;
    if (text_is(name, "index0"))
        return value_integer(turn);
    if (text_is(name, "index"))
        return value_integer(turn + 1);
    if (text_is(name, "first"))
        return value_bool(turn == 0);
    if (text_is(name, "last"))
        return value_bool(!has_turn(run, loop, turn + 1));
    if (text_is(name, "previtem") && turn > 0)
        return item_of_turn(loop, turn - 1);
    if (text_is(name, "nextitem") && has_turn(run, loop, turn + 1))
        return item_of_turn(loop, turn + 1);
    if (text_is(name, "length"))
        return value_integer(turn_count(run, loop));
    if (text_is(name, "revindex"))
        return value_integer(turn_count(run, loop) - turn);
    if (text_is(name, "revindex0"))
        return value_integer(turn_count(run, loop) - turn - 1);
    if (text_is(name, "depth") || text_is(name, "depth0"))
        return value_integer(text_is(name, "depth"));
    return value_undefined(name);
}

static Value loop_cycle(Runtime *run, const Call *call) {
    const List choices = call->rest.positional;
    if (!choices.count)
        runtime_fail(run, "cycle needs an argument");
    return choices.items[call->self.loop->turn % choices.count];
}

const Builtin LOOP_METHODS[] = {
    {"cycle", loop_cycle, .variadic = true},
    {0},
};
