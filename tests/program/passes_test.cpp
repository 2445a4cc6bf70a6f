#include "program/passes.h"

#include <gtest/gtest.h>

#include "program/builder.h"
#include "support/random.h"

namespace quire {
namespace {

constexpr int kWidth = 8;

Value start(Program& program) { return embed(program, Scope(program).embedding(10, kWidth)); }
Value norm(Value x) { return normalize(x, Scope(*x.program).norm(kWidth, 1e-6F)); }
Value project(Value x) { return linear(x, {Scope(*x.program).dense(kWidth, kWidth, false)}); }

TEST(Fuse, AResidualBlockKeepsOnlyItsLinearsAndWorksInPlace) {
  Program program;
  const Value x = start(program);
  const Value sum = x + project(project(norm(x)));
  program.result = project(sum).id;
  fuse(program);

  ASSERT_EQ(program.ops.size(), 4);
  EXPECT_TRUE(std::get<op::Linear>(program.ops[1]).norm);
  EXPECT_EQ(std::get<op::Linear>(program.ops[2]).residual, x.id);
  const MemoryPlan plan = plan_memory(program);
  EXPECT_EQ(plan.buffer_of[raw(sum.id)], plan.buffer_of[raw(x.id)]);
  EXPECT_EQ(plan.buffers.size(), 3);
}

TEST(Fuse, KeepsAValueThatAnotherOpReads) {
  Program program;
  const Value normed = norm(start(program));
  const Value y = project(normed);
  program.result = project((y + y) + normed).id;
  const size_t before = program.ops.size();
  fuse(program);
  EXPECT_EQ(program.ops.size(), before);
}

TEST(SelectEarly, ABlockAtTheEndRunsOnTheOutputsOnly) {
  Program program;
  const Value x = start(program);
  program.result = project(select_outputs(x + project(project(norm(x))))).id;
  fuse(program);
  select_early(program);

  ASSERT_EQ(program.ops.size(), 5);
  const auto select = std::get<op::SelectOutputs>(program.ops[1]);
  EXPECT_EQ(select.in, x.id);
  EXPECT_EQ(std::get<op::Linear>(program.ops[2]).in, select.out);
  EXPECT_EQ(std::get<op::Linear>(program.ops[3]).residual, select.out);
  EXPECT_EQ(program[output_of(program.ops[2])].rows, ValueSpec::Rows::outputs);
  EXPECT_EQ(std::get<op::Linear>(program.ops[4]).in, output_of(program.ops[3]));
}

Program random_program(test::Random& random) {
  Program program;
  std::vector<Value> values{start(program)};
  const auto any = [&] {
    return values[random.chance(0.6) ? values.size() - 1
                                     : random.between(0, static_cast<int>(values.size()) - 1)];
  };
  for (int i = 0; i < 30; ++i) {
    const Value x = any();
    const int kind = random.between(0, 2);
    values.push_back(kind == 0 ? norm(x) : kind == 1 ? project(x) : x + any());
  }
  program.result = project(values.back()).id;
  return program;
}

TEST(PlanMemory, NoValueIsOverwrittenBeforeItIsRead) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    test::Random random(seed);
    Program program = random_program(random);
    if (seed % 2 == 0) fuse(program);
    const MemoryPlan plan = plan_memory(program);

    std::vector<std::optional<ValueId>> contents(plan.buffers.size());
    for (const Op& op : program.ops) {
      const int target = plan.buffer_of[raw(output_of(op))];
      for (const ValueId in : inputs_of(op)) {
        ASSERT_EQ(contents.at(plan.buffer_of[raw(in)]), in) << "seed " << seed;
        // Only the residual, which is the last input, may be written over.
        const bool may_share = !std::holds_alternative<op::Add>(op) && in != inputs_of(op).front();
        ASSERT_TRUE(may_share || plan.buffer_of[raw(in)] != target) << "seed " << seed;
      }
      contents.at(target) = output_of(op);
    }
  }
}

}  // namespace
}  // namespace quire
