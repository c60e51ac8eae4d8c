/* The text of a model's chat templates, from wherever transformers takes it. */
#ifndef SW_FORMATS_CHAT_SOURCES_H
#define SW_FORMATS_CHAT_SOURCES_H

#include "formats/chat/chat.h"

/* A model may have several templates by name. transformers picks only these two by itself. */
typedef enum sw_chat_use { SW_CHAT_DEFAULT, SW_CHAT_TOOL_USE, SW_CHAT_N_USES } sw_chat_use;

typedef struct sw_chat_sources {
    sw_bytes text[SW_CHAT_N_USES]; /* empty where there is none */
} sw_chat_sources;

/* Free the sources whatever the result. */
sw_status sw_chat_sources_read(const sw_chat_origin *origin, sw_chat_sources *sources);
void sw_chat_sources_free(sw_chat_sources *sources);

#endif
