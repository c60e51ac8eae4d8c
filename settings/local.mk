pkginclude_HEADERS += include/shardweave/settings.h
libcore_la_SOURCES += \
	settings/config.h \
	settings/setting_table.c settings/setting_table.h \
	settings/settings.c settings/settings.h
