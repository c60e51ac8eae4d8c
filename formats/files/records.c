#include "formats/files/records.h"

#include "formats/files/readers.h"

sw_status sw_records_visit(const char *path, sw_data_kind kind, const sw_read_options *options,
                           sw_meter *meter, sw_record_visitor *visit, void *state)
{
    if (kind == SW_DATA_PARQUET)
        return sw_parquet_records_visit(path, options, meter, visit, state);
    sw_source source;
    sw_status status = sw_source_open(&source, path, meter);
    if (status == SW_OK && (kind == SW_DATA_CSV || kind == SW_DATA_TSV))
        status = sw_table_records_visit(&source, kind == SW_DATA_TSV ? '\t' : ',', options, visit, state);
    else if (status == SW_OK)
        status = sw_json_records_visit(&source, kind == SW_DATA_JSON_LINES, visit, state);
    sw_source_close(&source);
    return status;
}
