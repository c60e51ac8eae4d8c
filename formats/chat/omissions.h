/* What a template leaves out of a conversation. Many skip a role that they do not know, or calls of tools. */
#ifndef SW_FORMATS_CHAT_OMISSIONS_H
#define SW_FORMATS_CHAT_OMISSIONS_H

#include "formats/chat/answers.h"

/* Fails if a call of a tool is left out, as the model would learn to answer without it. Otherwise it gives
 * the role of the first message that is left out and is not an answer, or NULL. The role lives in the
 * messages. */
sw_status sw_transcript_find_omissions(const sw_transcript *transcript, const char **role);

#endif
