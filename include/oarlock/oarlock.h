#pragma once

#include "oarlock/addmm.h"
#include "oarlock/autograd.h"
#include "oarlock/elementwise.h"
#include "oarlock/error.h"
#include "oarlock/indexing.h"
#include "oarlock/plans.h"
#include "oarlock/reductions.h"
#include "oarlock/runtime.h"
#include "oarlock/segments.h"
#include "oarlock/slicing.h"
#include "oarlock/tensor.h"
#include "oarlock/views.h"
