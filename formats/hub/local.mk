libcore_la_SOURCES += \
	formats/hub/answer.c formats/hub/cache.c formats/hub/fetch.c formats/hub/http.c formats/hub/hub.h \
	formats/hub/locate.c formats/hub/settings.c
