#include "formats/files/records.h"

#include "base/error.h"
#include "formats/files/readers.h"

sw_status sw_records_visit(const char *path, sw_data_kind kind, const sw_read_options *options,
                           sw_meter *meter, sw_record_visitor *visit, void *state)
{
    (void)options;
    if (kind != SW_DATA_JSON && kind != SW_DATA_JSON_LINES)
        return sw_fail(SW_ERR_UNSUPPORTED, "'%s' is a CSV, TSV or Parquet file; give it as JSON Lines", path);
    sw_source source;
    sw_status status = sw_source_open(&source, path, meter);
    if (status == SW_OK)
        status = sw_json_records_visit(&source, kind == SW_DATA_JSON_LINES, visit, state);
    sw_source_close(&source);
    return status;
}
