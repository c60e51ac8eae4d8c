/* What the library itself needs of the settings. */
#ifndef SW_SETTINGS_SETTINGS_H
#define SW_SETTINGS_SETTINGS_H

#include <shardweave/settings.h>

#include "mesh/transport.h"
#include "settings/config.h"

/* It lives, and its strings do, until the settings change. */
const sw_config *sw_settings_config(const sw_settings *settings);

sw_status sw_settings_copy(const sw_settings *settings, sw_settings **copy);

/* Collective. Takes rank 0's value for each setting left unset here. Fails, on the ranks concerned, where a
 * job-wide setting differs from rank 0's. */
sw_status sw_settings_share(sw_settings *settings, sw_transport *transport);

#endif
