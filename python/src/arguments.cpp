#include "arguments.h"

#include "attributes.h"
#include "core/dlpack.h"
#include "dispatch/sizes.h"
#include "oarlock/elementwise.h"
#include "oarlock/reductions.h"
#include "options.h"
#include "recorded.h"

namespace oarlock::python {
namespace {

/// uint64 values past int64 stay negative, so `out_of_range="skip"` skips them.
Tensor widen_unsigned(const Tensor& bits, const CallOptions& on) {
  Tensor wide = cast(bits, DType::int64, on);
  if (bits.dtype() == DType::int64) return wide;
  const int64_t range = int64_t{1} << (8 * size_of(bits.dtype()));
  return where(greater(0, wide, on), add(wide, range, on), wide, on);
}

/// Throws `IndexError` for an index, which has an `out_of_range`, and `ValueError` for offsets.
void refuse_past_int64(ArgumentName place, const Tensor& widened, nb::handle out_of_range,
                       const Context& context) {
  const bool is_index = out_of_range.is_valid();
  if (is_index && out_of_range_from(place.name, out_of_range) == OutOfRange::skip) return;
  if (widened.numel() == 0) return;
  const Launch launch(place.name, widened.device(), context);
  const int64_t least = launch.download_integers(min(widened, {.context = context}))[0];
  if (least >= 0) return;
  const std::string complaint =
      " has " + std::to_string(static_cast<uint64_t>(least)) + ", which is past int64's range";
  if (is_index) fail<IndexError>(place.name, "{}{}", place.argument, complaint);
  fail<ValueError>(place.name, "{}{}", place.argument, complaint);
}

/// The shape and type of an array whose memory cannot be read. Nothing runs on it.
Borrowed placeholder(ArgumentName place, const Framework& framework, nb::handle array) {
  const nb::object description = framework.adapter.attr("describe")(array);
  std::string_view type = nb::cast<const char*>(description[0]);
  const bool is_unsigned = type.starts_with("uint") && type != "uint8";
  const std::optional<DType> dtype = dtype_named(type.substr(is_unsigned ? 1 : 0));
  if (!dtype) fail<TypeError>(place.name, "{} has the unsupported type {}", place.argument, type);
  const Dims shape = integers_from(place, description[1]);
  return {ops::placeholder(shape, *dtype), {}, is_unsigned};
}

Borrowed borrow(ArgumentName place, const Framework& framework, nb::handle array) {
  try {
    return framework.borrow(place, array);
  } catch (const TypeError&) {
    const nb::object inner = framework.adapter.attr("unwrapped")(array);
    if (inner.is(array)) throw;
    return framework.borrow(place, inner);
  }
}

nb::object native_plan_of(nb::handle object) {
  static const nb::handle kAttribute = PyUnicode_InternFromString("_plan");
  const bool may_be_plan = Framework::of(object) == nullptr && !nb::isinstance<nb::list>(object);
  return may_be_plan ? nb::getattr(object, kAttribute, nb::none()) : nb::none();
}

}  // namespace

Arguments::Arguments(const char* name, const SmallVector<nb::handle, 8>& arrays, nb::handle out,
                     std::optional<Route> route)
    : name_(name), out_object_(out) {
  SmallVector<PyObject*, 8> found;
  const Framework* numpy = &Framework::numpy();
  const auto consider = [&](nb::handle object) {
    const Framework* framework = object.is_none() ? nullptr : Framework::of(object);
    if (framework == nullptr) return false;
    if (framework == numpy) return true;
    if (framework_ != nullptr && framework != framework_) refuse_mix(object);
    if (framework_ == nullptr) first_array_ = object;
    framework_ = framework;
    found.push_back(object.ptr());
    return true;
  };
  for (const nb::handle object : arrays) consider(object);
  if (!consider(out) && !out.is_none()) {
    fail<TypeError>(name, "out must be an array, but it is a {}", nb::inst_name(out).c_str());
  }
  if (framework_ == nullptr) framework_ = numpy;
  route_ = route ? *route : framework_->route(found);
  if (route_ == Route::recorded && !out.is_none()) {
    fail<ValueError>(name, "out cannot be used while a gradient is being recorded");
  }
  context_ = framework_->context();
}

const Tensor& Arguments::out() { return optional_array(out_object_, "out"); }

Arguments::Entry& Arguments::add(Entry entry) {
  if (count_ == entries_.size()) return further_entries_.emplace_front(std::move(entry));
  return entries_[count_++].emplace(std::move(entry));
}

void Arguments::refuse_mix(nb::handle object) const {
  fail<TypeError>(name_, "the arrays must come from one framework, but there is a {} and a {}",
                  nb::inst_name(first_array_).c_str(), nb::inst_name(object).c_str());
}

Arguments::Entry& Arguments::convert(nb::handle object, const char* argument) {
  const ArgumentName place{name_, argument};
  if (const Framework* framework = Framework::of(object); framework != framework_) {
    if (framework != nullptr && !flag_from(framework_->adapter.attr("takes_numpy_indices"))) {
      refuse_mix(object);
    }
    return add({from_numpy(place, object), {}});
  }
  Entry& entry = add({route_ == Route::delegated ? placeholder(place, *framework_, object)
                                                 : borrow(place, *framework_, object),
                      object});
  const Device device = entry.borrowed.tensor.device();
  if (!device.is_cpu() && gpu_.is_cpu() && dlpack::is_cuda(device)) {
    gpu_ = device;
    context_ = framework_->context(device);
  }
  return entry;
}

void Arguments::move_to_gpu(Tensor& list) const {
  if (gpu_.is_cpu()) return;
  const Launch launch(name_, gpu_, context_);
  const Tensor dense = cast(list, list.dtype());
  list = launch.empty(dense.shape(), dense.dtype());
  without_gil([&] { launch.upload(list, dense.data()); });
}

const Tensor& Arguments::array(nb::handle object, const char* argument) {
  if (const Framework* framework = Framework::of(object); framework == nullptr) {
    require_constant({name_, argument}, object);
  } else if (framework != framework_) {
    refuse_mix(object);
  }
  const Borrowed& borrowed = convert(object, argument).borrowed;
  if (borrowed.is_unsigned) {
    fail<TypeError>(name_, "{} has the unsupported type u{}", argument, borrowed.tensor.dtype());
  }
  return borrowed.tensor;
}

const Tensor& Arguments::optional_array(nb::handle object, const char* argument) {
  return object.is_none() ? ops::kAbsent : array(object, argument);
}

const Tensor& Arguments::array_like(nb::handle object, const char* argument, const Tensor& model) {
  if (object.is_none() || Framework::of(object) != nullptr) return array(object, argument);
  if (PyFloat_Check(object.ptr()) || PyLong_Check(object.ptr())) {
    const Launch launch(name_, model.device(), context_);
    const Tensor number = launch.empty({}, model.dtype());
    launch.fill(number,
                element_of(name_, argument, number_from({name_, argument}, object), model.dtype()));
    return add({{number}, {}}).borrowed.tensor;
  }
  const Tensor& given = array(object, argument);
  Tensor typed = cast(given, model.dtype());
  if (!is_float(model.dtype()) && !all(equal(cast(typed, given.dtype()), given)).item<bool>()) {
    fail<ValueError>(name_, "{} has a value that {} cannot hold", argument, model.dtype());
  }
  move_to_gpu(typed);
  return add({{std::move(typed)}, {}}).borrowed.tensor;
}

const Tensor& Arguments::integers(nb::handle object, const char* argument,
                                  nb::handle out_of_range) {
  Entry& entry = convert(object, argument);
  Tensor& index = entry.borrowed.tensor;
  if (!entry.source.is_valid()) move_to_gpu(index);
  if (entry.borrowed.is_unsigned && route_ == Route::delegated && entry.source.is_valid()) {
    entry.borrowed.keep_alive = framework_->adapter.attr("widen_unsigned")(object);
    entry.source = entry.borrowed.keep_alive;
    index = ops::placeholder(index.shape(), DType::int64);
  } else if (entry.borrowed.is_unsigned) {
    index = widen_unsigned(index, {.context = context_});
    refuse_past_int64({name_, argument}, index, out_of_range, context_);
    entry.source = {};
  } else if (!entry.source.is_valid() && index.numel() == 0) {
    index =
        cast(index, DType::int64, {.context = context_});  // an empty list has no type of its own
  }
  return index;
}

IndexArg Arguments::index(nb::handle object, const char* argument, nb::handle out_of_range) {
  nb::object plan = native_plan_of(object);
  if (!nb::isinstance<Groups>(plan)) return integers(object, argument, out_of_range);
  plan_object_ = object;
  earlier_plan_ = std::exchange(native_plan_, std::move(plan));
  return *nb::inst_ptr<Groups>(native_plan_);
}

const Graph& Arguments::graph(nb::handle object) {
  native_plan_ = native_plan_of(object);
  if (!nb::isinstance<Graph>(native_plan_)) {
    fail<TypeError>(name_, "graph must be a Graph, but it is a {}", nb::inst_name(object).c_str());
  }
  plan_object_ = object;
  return *nb::inst_ptr<Graph>(native_plan_);
}

bool Arguments::sparse_grad(nb::handle object) const {
  return flag_from(object) &&
         (route_ != Route::recorded || nb::hasattr(framework_->adapter, "sparse_gradient"));
}

nb::object Arguments::finish(const ops::Results& results) const {
  if (out_object_.is_none()) {
    return results.size() == 1 ? framework_->to_array(results[0]) : to_arrays(*framework_, results);
  }
  if (framework_ != &Framework::numpy()) framework_->adapter.attr("mark_written")(out_object_);
  return nb::borrow(out_object_);
}

nb::object Arguments::source_of(const Tensor& x, const Context& context) const {
  if (!x.defined()) return nb::none();
  const auto is_source = [&](const Entry& entry) {
    return entry.source.is_valid() &&
           &TensorAccess::storage(entry.borrowed.tensor) == &TensorAccess::storage(x);
  };
  for (size_t i = 0; i < count_; ++i) {
    if (is_source(*entries_[i])) return nb::borrow(entries_[i]->source);
  }
  const auto further = std::ranges::find_if(further_entries_, is_source);
  if (further != further_entries_.end()) return nb::borrow(further->source);
  return framework_->to_array(
      cast(x, x.dtype(), {.context = context}));  // it was a list or a number
}

ops::Results Arguments::intercept(const ops::Call& call, const Context& context, const Tensor&) {
  const ops::InterceptorScope scope(nullptr);
  const nb::tuple inputs =
      tuple_of(call.op.input_count(), [&](int i) { return source_of(call[i], context); });
  if (route_ == Route::delegated) {
    delegated_result_ = framework_->adapter.attr("delegate")(
        call.name(), attributes_to_dict(call.attributes), plan_object_, inputs, out_object_);
    return ops::Results::of_size(call.op.outputs);
  }
  ops::Results results = without_gil([&] { return execute_all(call, context); });
  // Some operators build a plan of their own.
  const void* plan = call.graph != nullptr ? static_cast<const void*>(call.graph) : call.groups;
  const bool is_own =
      plan != nullptr && !(native_plan_ && plan == nb::inst_ptr<void>(native_plan_));
  const nb::object plan_object = !is_own                 ? nb::borrow(plan_object_)
                                 : call.graph != nullptr ? nb::cast(*call.graph)
                                                         : nb::cast(*call.groups);
  delegated_result_ = to_recorded_arrays(*framework_, call, results, plan_object, inputs);
  return results;
}

}  // namespace oarlock::python
