// LLVM's options are global, and its linker puts every registered one back to its default.
#include <llvm/ADT/SetVector.h>
#include <llvm/Support/CommandLine.h>

// Sets options for the life of the process, by leaving none registered afterwards.
extern "C" void tutti_set_llvm_options(const char *const *arguments, int count) {
  llvm::cl::ParseCommandLineOptions(count, arguments);
  llvm::SetVector<llvm::cl::Option *> options;
  for (auto &entry : llvm::cl::getRegisteredOptions()) options.insert(entry.second);
  for (llvm::cl::Option *option : options) option->removeArgument();
}
