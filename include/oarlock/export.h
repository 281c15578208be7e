#pragma once

#define OARLOCK_API __attribute__((visibility("default")))
