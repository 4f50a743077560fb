# Turns each kernel's costs.json into a member of planner::Costs, and into rows of a table that
# holds every constant's name and built-in value.
file(GLOB cost_files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} src/kernels/*/*/costs.json)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${cost_files})

set(cost_members "")
set(cost_rows "")
foreach(cost_file IN LISTS cost_files)
  string(REGEX REPLACE "^src/kernels/(.*)/costs.json$" "\\1" kernel ${cost_file})
  string(REPLACE "/" "_" member ${kernel})
  file(READ ${PROJECT_SOURCE_DIR}/${cost_file} json)
  string(JSON count LENGTH "${json}")
  math(EXPR last "${count} - 1")
  string(APPEND cost_members "struct {\n")
  foreach(index RANGE ${last})
    string(JSON name MEMBER "${json}" ${index})
    string(JSON value GET "${json}" ${name} value)
    string(APPEND cost_members "  double ${name};\n")
    string(APPEND cost_rows "{\"${kernel}.${name}\", ${value}, "
           "[](Costs& costs) -> double& { return costs.${member}.${name}; }},\n")
  endforeach()
  string(APPEND cost_members "} ${member};\n")
endforeach()

string(SHA1 cost_hash "${cost_rows}")
string(SUBSTRING ${cost_hash} 0 12 cost_hash)
set(cost_folder ${PROJECT_BINARY_DIR}/generated/costs)
file(CONFIGURE OUTPUT ${cost_folder}/cost_members.inc CONTENT "@cost_members@" @ONLY)
file(CONFIGURE OUTPUT ${cost_folder}/cost_table.inc @ONLY CONTENT
     "constexpr std::string_view kModels = \"@cost_hash@\";
constexpr auto kConstants = std::to_array<Constant>({\n@cost_rows@});\n")
target_include_directories(foveal_objects SYSTEM PUBLIC ${cost_folder})
